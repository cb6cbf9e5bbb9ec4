"""WebAssembly modules in the running bot, on the real wasmtime."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web
from structlog.testing import capture_logs
from wasmtime import wat2wasm

from bot.cli.doctor.runner import run_checks
from bot.config.base import StartError
from bot.features.wasm import module_compiler
from bot.features.wasm.manifests import find_modules
from storage.queries import usage
from tests.support import shells
from tests.support.config import check_folders
from tests.support.fakes.model import Say, Use, refusal
from tests.support.fakes.serving import serving
from tests.support.real import components
from tests.support.real.programs import CACHE, ROOT
from tests.support.waiting import until

small_disk = shells.small_disk
ALLOW = [{"action": "allow"}]
TOOL = 'description = "Does it."\n'
AGENT = TOOL + 'kind = "agent"\n'


@pytest.fixture
def install(tmp_path):
    def install(manifest=TOOL, **modules):
        for name, wasm in modules.items():
            (folder := tmp_path / "wasm" / name).mkdir(parents=True, exist_ok=True)
            (folder / "module.wasm").write_bytes(wasm)
            (folder / "manifest.toml").write_text(manifest)

    return install


def tell(agent, message):
    return Use("invoke_agent", agent=agent, message=message)


def module_processes():
    """The processes in which our modules run."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ours = f"PPid:\t{os.getpid()}\n" in (folder / "status").read_text()
            found += [folder] * (ours and (folder / "cmdline").read_bytes().endswith(b"wasm/wasmtime_child.py\0"))
    return found


async def test_a_tool_gets_its_checked_arguments_as_json_and_runs_unasked(start, use, install, model):
    install(TOOL + 'parameters = { text = "string", times = { type = "integer", default = 2 } }', echo=components.ECHO)
    install(no=components.REFUSES)
    app, text = await start(wasm={}), 'é 🙂 "q"\n\0\u2028'
    echoed, invalid, refused = await use(app, Use("wasm__echo", text=text), Use("wasm__echo"), Use("wasm__no"))
    assert json.loads(echoed) == {"text": text, "times": 2}
    assert "'text' is a required property" in invalid and refused == "Error: The module reports a failure: {}"
    assert "invoke_agent" not in model.heard[0].tools


async def test_a_module_may_be_an_agent_which_is_listed_and_asks_first(start, use, install, slack, model):
    install(AGENT, parrot=components.ECHO)
    app = await start(wasm={})
    assert await use(app, Use("list_agents")) == ["- parrot: Does it. (It remembers no earlier message.)"]
    assert "wasm__parrot" not in model.heard[0].tools
    assert await use(app, tell("parrot", "Hello\0")) is None
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert model.heard[-1].results[0].startswith("Hello")


async def test_each_limit_ends_a_run_and_is_named(start, use, install):
    install(fuel=components.LOOPS, time=components.LOOPS, flood=components.FLOODS, crash=components.CRASHES)
    install(small=components.GROWS_BY_16_MIB, roomy=components.GROWS_BY_16_MIB)
    own = {"time": {"fuel": 2**62, "timeout": 1}, "roomy": {"max_megabytes": 24}}
    app = await start(wasm={"fuel": 10**6, "max_megabytes": 16, "modules": own})
    names = ("fuel", "time", "flood", "crash", "small", "roomy")
    fuel, time, flood, crash, small, roomy = await use(app, *(Use(f"wasm__{name}") for name in names))
    assert (
        fuel == "Error: The module did not finish: it used up its fuel of 1,000,000 units, perhaps in an endless loop."
    )
    assert "it ran for its whole time of 1 s" in time and "its result is over 1,000,000 bytes" in flood
    assert "it crashed (wasm trap: wasm `unreachable`" in crash and "limited to 16 MiB" in small
    assert roomy == "{}" and not module_processes()


async def test_many_memories_together_are_limited_too(start, use, install):
    def with_memories(count):
        ballast = "(core module $ballast (memory 1024))" + "(core instance (instantiate $ballast))" * count
        return components.component("", ballast)

    install(one=with_memories(1), many=with_memories(8))
    one, many = await use(await start(wasm={"max_megabytes": 64}), Use("wasm__one"), Use("wasm__many"))
    assert one == "The module gave no text." and "its memory is limited to 64 MiB" in many


async def test_stop_ends_a_module_that_sleeps_while_other_threads_are_answered(start, slack, model, install):
    install(nap=components.ASKS_THEN_SLEEPS)
    model.answers(Say(Use("wasm__nap")), Say("Sleep well."), Say("Here."))
    app = await start(wasm={})
    thread = await slack.mention("go")
    await until(lambda: len(model.heard) == 2)
    other = await slack.mention("anyone?")
    await until(lambda: slack.finals(other))
    assert module_processes()
    await slack.say("!stop", thread=thread)
    await app.idle()
    assert not module_processes() and not any("unknown" in each for each in slack.finals())


async def test_a_run_ends_by_itself_if_no_bot_is_left_to_end_it(install, tmp_path):
    install(nap=components.ASKS_THEN_SLEEPS)
    code = await module_compiler.compile_module(find_modules(tmp_path / "wasm")[0]["nap"], tmp_path / "cache")
    limits = {"fuel": 10**6, "megabytes": 16, "seconds": 1, "max_bytes": 100}
    lines = f'{json.dumps({"code": str(code), "input": "", "folders": [], **limits})}\n["ok", ""]\n'
    command = [sys.executable, "-P", ROOT / "bot/features/wasm/wasmtime_child.py"]
    ended = await asyncio.to_thread(subprocess.run, command, input=lines.encode(), capture_output=True)
    assert ended.returncode == -signal.SIGALRM


async def test_model_calls_are_bounded_and_count_toward_the_budget(start, slack, model, install):
    install(greedy=components.ASKS_UNTIL_REFUSED)
    costly = Say("Yes.", usage=(400, 0, 100))
    model.answers(Say(Use("wasm__greedy"), usage=(10, 0, 10)), costly, costly)
    app = await start(wasm={"model_calls": 2}, budgets=[{"per": "user", "tokens_per_day": 900}])
    thread = await slack.mention("go")
    await app.idle()
    rows = [(payer.person, call.purpose) for _, payer, call in await app.db.read(usage.page, 0, 0, 100)]
    assert rows == [("slack:UANA", "turn"), ("slack:UANA", "tool"), ("slack:UANA", "tool")]
    assert model.heard[1].system.startswith("Be brief.") and model.heard[1].last == "{}" and not model.heard[1].tools
    assert "budget" in slack.finals(thread)[-1]


async def test_a_module_hears_why_it_gets_no_answer_from_the_model(start, slack, model, install):
    install(asks=components.ASKS, barred=components.ASKS)
    model.answers(Say(Use("wasm__asks"), Use("wasm__barred")), refusal("No such thing.", 400), Say("Done."))
    app = await start(wasm={"modules": {"barred": {"model_calls": 0}}})
    await slack.mention("go")
    await app.idle()
    failed, barred = model.heard[-1].results
    assert "refused the request" in failed and "The limit on model calls is 0 for each run." in barred


async def test_a_used_up_budget_allows_no_model_call(start, slack, model, install):
    install(asks=components.ASKS)
    model.answers(Say(Use("wasm__asks"), usage=(5000, 0, 10)))
    app = await start(wasm={}, budgets=[{"per": "user", "tokens_per_day": 900}])
    thread = await slack.mention("go")
    await app.idle()
    assert len(model.heard) == 1 and "budget" in slack.finals(thread)[-1]


async def test_files_are_only_those_granted(start, use, install, tmp_path):
    for name in ("docs", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "docs/a.txt").touch()
    (tmp_path / "beside.txt").touch()
    (tmp_path / "docs/link").symlink_to("../beside.txt")
    reads, creates = components.opens(create=False), components.opens(create=True)
    install(AGENT, bare=reads, reader=reads, scribbler=creates, writer=creates)
    docs = {"read": {"docs": "docs"}}
    grants = {"reader": docs, "scribbler": docs, "writer": {"write": {"out": "out"}}}
    app = await start(wasm={"modules": grants}, rules=ALLOW)
    assert await use(app, tell("reader", "a.txt"), tell("writer", "new.txt")) == ["a.txt", "new.txt"]
    barred = [tell("bare", "a.txt"), tell("reader", "../beside.txt"), tell("reader", "link"), tell("scribbler", "b")]
    assert all(each.startswith("Error: The module reports a failure") for each in await use(app, *barred))
    assert (tmp_path / "out/new.txt").exists() and not (tmp_path / "docs/b").exists()


async def test_a_module_that_may_write_asks_first_and_its_crash_leaves_doubt(start, use, install, slack, project):
    install(crash=components.CRASHES)
    app = await start(wasm={"modules": {"crash": {"write": {"out": project}}}})
    assert await use(app, Use("wasm__crash")) is None
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert any("outcome is unknown" in each for each in slack.finals())


async def test_a_module_is_ended_when_its_folder_grows_past_the_disk_quota(small_disk, start, install, slack, model):
    install(nap=components.ASKS_THEN_SLEEPS)
    model.answers(Say(Use("wasm__nap")), Say("Sleep well."), Say("Done."))
    grant = {"write": {"out": small_disk}, "max_disk_megabytes": 2}
    app = await start(wasm={"modules": {"nap": grant}}, rules=ALLOW)
    await slack.mention("go")
    await until(lambda: len(model.heard) == 2)
    (small_disk / "big").write_bytes(bytes(3 * 2**20))
    await app.idle()
    assert "disk quota of 2 MB" in model.heard[-1].last and not module_processes()


async def test_the_network_is_only_the_granted_domains_behind_the_guard(start, use, install, configured):
    seen = []

    async def page(request):
        seen.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(request.url.with_host("localhost").with_path("/"))
        return web.Response(text="Héllo")

    async with serving([web.get("/{path:.*}", page)]) as url:
        install(AGENT, bare=components.FETCHES, granted=components.FETCHES, sockets=components.MAKES_A_SOCKET)
        granted = {"domains": ["127.0.0.1"]}
        sections = {"wasm": {"modules": {"granted": granted, "sockets": granted}}, "rules": ALLOW}
        app = await start(**sections, web={"private": ["127.0.0.1", "localhost"], "domains": ["*"]})
        calls = tell("granted", url), tell("bare", url), tell("granted", f"{url}/away"), tell("sockets", "denied")
        fetched, bare, away, tried = await use(app, *calls)
        await app.reload(configured(**sections))
        [private] = await use(app, tell("granted", url))
    assert fetched == "Héllo" and "not among the domains" in bare and "redirects to another site" in away
    assert "is a private address" in private and seen == ["/", "/away"]
    assert tried == "Error: The module reports a failure: denied"


async def test_what_is_broken_is_skipped_and_named_by_the_log_and_the_doctor(
    start, use, install, model, configured, tmp_path
):
    install(good=components.ECHO, cut=components.ECHO[:200], empty=b"", core=wat2wasm("(module)"))
    install(idle=wat2wasm("(component)"), needy=components.component("", '(import "acme:db/sql" (instance))'))
    install("description = ", torn=components.ECHO)
    install('description = " "', mute=components.ECHO)
    install(TOOL + 'domains = ["*"]', grabby=components.ECHO)
    install(TOOL + 'parameters = { a = "text" }', typo=components.ECHO)
    install(**{"two words": components.ECHO, "bare": components.ECHO})
    (tmp_path / "wasm/bare/manifest.toml").unlink()
    (tmp_path / "wasm/loose.wasm").write_bytes(components.ECHO)
    causes = {
        "cut": "module.wasm can't be compiled: ",
        "empty": "module.wasm is not WebAssembly",
        "core": "module.wasm is a core module, not a component",
        "idle": "it does not export run",
        "needy": "it imports acme:db/sql, which the bot does not provide",
        "torn": "manifest.toml is not valid TOML",
        "mute": "manifest.toml: description: is empty",
        "grabby": "manifest.toml: domains: unknown key; limits and grants belong in the bot's config",
        "typo": "manifest.toml: parameters.a.type: Input should be 'string'",
        "two words": "a name has up to 58 letters",
        "bare": "its folder has no manifest.toml",
        "loose.wasm": "it must be loose/module.wasm",
        "gone": "wasm.modules.gone names it",
    }
    wasm = {"modules": {"gone": {}}}
    with capture_logs() as logged:
        app = await start(wasm=wasm)
        await until(lambda: sum(each["event"] == "a module is skipped" for each in logged) == len(causes))
    skipped = {each["module"]: each["cause"] for each in logged if each["event"] == "a module is skipped"}
    assert {name: cause[: len(causes[name])] for name, cause in skipped.items()} == causes
    assert await use(app, Use("wasm__good")) == ["{}"]
    assert [each for each in model.heard[0].tools if each.startswith("wasm")] == ["wasm__good"]
    found = {(each.level, each.message) for each in (await run_checks(configured(wasm=wasm)))["wasm"]}
    good = ("ok", "the tool good compiles; it is granted no files and no network")
    assert found == {good, *(("fault", f"{name} is skipped: {cause}") for name, cause in skipped.items())}


async def test_compiled_code_is_kept_by_content_and_mended_if_it_is_torn(install, tmp_path):
    async def compiled():
        return await module_compiler.compile_module(find_modules(tmp_path / "wasm")[0]["it"], tmp_path / "cache")

    install(it=components.ECHO)
    inode = (first := await compiled()).stat().st_ino
    assert (await compiled()).stat().st_ino == inode
    whole = first.read_bytes()
    first.write_bytes(whole[:100])
    assert (await compiled()).read_bytes() == whole
    os.utime(first, (0, 0))
    install(it=components.REFUSES)
    second = await compiled()
    assert second != first and list(first.parent.iterdir()) == [second]


async def test_a_reload_takes_up_a_new_build_and_a_cleared_cache_is_filled(start, use, install, configured, tmp_path):
    install(it=components.REFUSES)
    app = await start(wasm={})
    assert (await use(app, Use("wasm__it")))[0].startswith("Error")
    install(it=components.ECHO)
    await app.reload(configured(wasm={}))
    assert await use(app, Use("wasm__it")) == ["{}"]
    shutil.rmtree(tmp_path / "cache/wasm")
    assert await use(app, Use("wasm__it")) == ["{}"]


async def test_only_a_call_of_the_module_waits_for_its_compile(start, use, install, slack, model, monkeypatch):
    release, real = asyncio.Event(), module_compiler.compile_module

    async def held(*arguments):
        await release.wait()
        return await real(*arguments)

    monkeypatch.setattr(module_compiler, "compile_module", held)
    install(it=components.ECHO)
    model.answers(Say(Use("wasm__it")), Say("Here."), Say("Done."))
    app = await start(wasm={})
    await slack.mention("go")
    await until(lambda: model.heard)
    other = await slack.mention("anyone?")
    await until(lambda: slack.finals(other))
    release.set()
    await app.idle()
    assert model.heard[-1].results == ["{}"]


@pytest.mark.parametrize(
    ("wasm", "problem"),
    [
        ({"path": "nowhere"}, "wasm.path: .* is not a folder"),
        ({"path": "site/inner"}, "projects.site.path: .* holds wasm.path"),
        ({"modules": {"it": {"write": {"a": "wasm/it"}}}}, "wasm.modules.it.write.a: it lies in wasm.path"),
        ({"modules": {"it": {"write": {"a": "cache"}}}}, "wasm.modules.it.write.a: .* the bot's own data"),
        ({"modules": {"it": {"read": {"a": "."}}}}, "wasm.modules.it.read.a: .* holds the data folder"),
        ({"modules": {"it": {"write": {"a": "site/inner"}}}}, "projects.site.path: .* holds wasm.modules.it.write.a"),
    ],
)
def test_no_tool_is_given_a_way_to_the_modules_or_their_cache(configured, install, project, wasm, problem):
    install(it=components.ECHO)
    (project / "inner").mkdir()
    with pytest.raises(StartError, match=problem):
        check_folders(configured(wasm=wasm, projects={"site": {"path": project}}))


async def test_a_missing_extra_names_its_command(start, configured, install, monkeypatch):
    install(it=components.ECHO)
    app = await start()
    monkeypatch.setattr("bot.config.extras.find_spec", lambda _: None)
    with pytest.raises(StartError, match=r"pip install '.\[wasm\]'"):
        await app.reload(configured(wasm={}))
    with pytest.raises(StartError, match=r"pip install '.\[a2a\]'"):
        await app.reload(configured(remote_agents={"it": {"url": "http://127.0.0.1"}}))


async def test_an_mcp_server_can_not_take_the_modules_prefix(start, configured, install):
    install(it=components.ECHO)
    app = await start()
    with pytest.raises(StartError, match=r"mcp\.wasm: its tools would have the names"):
        await app.reload(configured(wasm={}, mcp={"wasm": {"command": "true"}}))


async def test_modules_are_listed_before_remote_agents_and_give_way_to_one_of_the_same_name(start, use, install):
    install(AGENT, zeta=components.ECHO, twin=components.ECHO)
    async with serving([]) as url:
        app = await start(wasm={}, remote_agents={"twin": {"url": url, "description": "The remote one."}})
        [listed] = await use(app, Use("list_agents"))
    module, remote = listed.splitlines()
    assert module.startswith("- zeta: Does it.") and remote.startswith("- twin: The remote one.")


def test_listing_the_features_imports_no_optional_library():
    code = "import sys, bot.app.features; print({'a2a', 'acp', 'asyncssh', 'wasmtime'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"set()\n"


async def test_the_example_builds_from_source_and_runs(start, slack, model, tmp_path):
    assert components.BUILD in (ROOT / "docs/wasm.md").read_text()
    built = await asyncio.to_thread(components.built_example)
    (kept := CACHE / "wasm-compiled").mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/wasm").symlink_to(kept)
    subjects = ["fix(api): Close the café", "feat!: Drop v1", "Tidy up"]
    calls = Use("wasm__changelog", subjects=subjects, headline=True), Use("wasm__changelog", subjects=[])
    model.answers(Say(*calls), Say("Less is more."), Say("Done."))
    app = await start(wasm={"path": built})
    await slack.mention("go")
    await until(lambda: len(model.heard) == 3, seconds=240)
    await app.idle()
    assert model.heard[-1].results == [
        "Less is more.\n\n## Breaking changes\n- Drop v1\n\n## Fixes\n- Close the café\n\n## Other changes\n- Tidy up",
        "Error: The module reports a failure: there are no subjects",
    ]
