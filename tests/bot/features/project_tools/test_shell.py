"""The shell, on real bubblewrap, Podman and OpenSSH."""

import secrets
import tracemalloc

import pytest
from aiohttp import web

from tests.support import shells
from tests.support.fakes.model import Say
from tests.support.fakes.serving import serving
from tests.support.real.bot import slack_config
from tests.support.shells import EVERY, SANDBOXES, find_processes, run
from tests.support.waiting import until

backend, config, container = shells.backend, shells.config, shells.container


@pytest.fixture
def nap():
    """A command by which its processes can be found."""
    return f"sleep 200.{secrets.randbelow(10**9)}"


@EVERY
async def test_a_command_runs_in_the_project_and_leaves_nothing_running(start, use, config, project, nap, monkeypatch):
    monkeypatch.setenv("BOT_SECRET", "hunter2")
    app = await start(**config(env={"GIVEN": "it's"}))
    commands = (f'echo "$GIVEN" > made; cat made; cat; {nap} &', "echo oops >&2; exit 3", "env")
    made, failed, env = await use(app, *map(run, commands))
    assert made == (project / "made").read_text() == "it's\n"
    assert failed == "It failed with status 3.\n\noops\n" and "GIVEN" in env and "hunter2" not in env
    await until(lambda: not find_processes(nap))


@SANDBOXES
async def test_a_sandbox_shows_nothing_of_the_bot_and_writes_only_the_project(
    start, use, config, backend, tmp_path, monkeypatch
):
    monkeypatch.setenv("BOT_SECRET", "hunter2")
    (tmp_path / ".env").write_text("hunter2")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/readme").write_text("shown")
    app = await start(**config(read_only=["tools"]))
    look = f"cat {tmp_path}/.env ../.env {tmp_path}/threadhand.db /proc/*/environ {tmp_path}/tools/readme; true"
    write = f"for d in / /bin /etc /dev {tmp_path}/tools /work; do (: > $d/probe) 2>/dev/null && echo $d; done"
    seen, written = await use(app, run(look), run(write))
    assert "shown" in seen and "hunter2" not in seen and "SQLite" not in seen
    assert written.split() == ["/dev"] * bool(backend) + ["/work"]  # A container's /dev is its own.


@pytest.mark.parametrize("granted", [False, True, "unfiltered"])
async def test_only_an_unfiltered_network_has_the_machines_loopback(start, use, config, granted):
    async def hello(_):
        return web.Response()

    app = await start(**config(network=granted))
    async with serving([web.get("/", hello)]) as url:
        [result] = await use(app, run(f": </dev/tcp/127.0.0.1/{url.rpartition(':')[2]} && echo reached"))
    assert (result == "reached\n") is (granted == "unfiltered")


@EVERY
async def test_stop_ends_the_whole_tree(start, slack, model, config, backend, nap):
    apart = "setsid" * (backend.get("backend") != "ssh")
    model.answers(Say(run(f"{apart} {nap} & trap '' TERM HUP; {nap}; echo")))
    app = await start(**config())
    thread = await slack.mention("go")
    await until(lambda: len(find_processes(nap)) == 2)
    await slack.say("!stop", thread=thread)
    await app.idle()
    await until(lambda: not find_processes(nap))
    assert any("outcome is unknown" in each for each in slack.finals())


@EVERY
async def test_the_death_of_the_bot_ends_the_whole_tree(bot, slack, model, config, backend, nap):
    apart = "setsid" * (backend.get("backend") in (None, "container"))
    model.answers(Say(run(f"{apart} {nap} & {nap}; echo")))
    bot.configure(**config(), slack=slack_config(slack))
    await bot.start()
    await slack.mention("go")
    await until(lambda: len(find_processes(nap)) == 2)
    await bot.end()
    await until(lambda: not find_processes(nap))


@EVERY
async def test_time_and_output_are_capped_and_the_bot_holds_little_of_it(start, configured, use, config, nap):
    app = await start(**config(timeout="8s"))
    [slow] = await use(app, run(f"echo so far; {nap}"))
    assert "timed out after 8 s" in slow and "\nso far\n" in slow
    await app.reload(configured(**config()))
    tracemalloc.start()
    try:
        [flood] = await use(app, run("yes flood"))
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
    assert "printed over 100 MB" in flood and len(flood) < 31_000
    await until(lambda: not find_processes(nap) and not find_processes("yes flood"))


async def test_memory_and_processes_are_capped_for_all_of_a_command(start, use, config, nap):
    app = await start(**config(max_megabytes=64, max_processes=30))
    hold = f"(head -c 30000000 /dev/zero; {nap}) | tail -n 1"
    one, many, crowd = await use(
        app,
        run("tail /dev/zero"),
        run(f"{hold} & {hold} & {hold} & wait"),
        run(f"for n in {{1..40}}; do {nap} & done; wait"),
    )
    assert "memory" in one and "over 64 MB of memory" in many and "over 30 processes" in crowd


@pytest.mark.parametrize("program", [None, "echo 'No permissions to create new namespace' >&2; exit 1"])
async def test_without_its_sandbox_nothing_runs(start, use, config, project, tmp_path, monkeypatch, program):
    app = await start(**config())
    if program:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{program}")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    [result] = await use(app, run(": > ran"))
    assert ("No permissions" if program else "bubblewrap is not installed") in result and "was not run" in result
    assert not list(project.iterdir())


@pytest.mark.parametrize("backend", ["ssh"], indirect=True)
async def test_another_host_key_is_refused(start, use, config, backend, project, tmp_path):
    app = await start(**config(ssh=backend["ssh"] | {"host_key": (tmp_path / "user.pub").read_text()}))
    [result] = await use(app, run(": > ran"))
    assert "is not the one in ssh.host_key" in result and not list(project.iterdir())


async def test_a_rule_for_one_command_does_not_allow_what_is_chained_to_it(start, slack, use, config, project):
    (project / "x").touch()
    app = await start(**config([{"tools": ["shell"], "arguments": {"command": "git status*"}, "action": "allow"}]))
    assert "git" in (await use(app, run("git status")))[0]
    await use(app, run("git status; rm x"))
    assert "in a sandbox with no network:\n\n```sh\ngit status; rm x\n```" in slack.prompt().text
    assert (project / "x").exists()


async def test_a_command_that_failed_has_still_run_and_is_not_repeated_unasked(start, slack, use, config, project):
    app = await start(**config())
    await use(app, run("echo once >> log; false"))
    await slack.say("!retry", thread=use.thread)
    await app.idle()
    assert "has already run once" in slack.prompt().text and (project / "log").read_text() == "once\n"
