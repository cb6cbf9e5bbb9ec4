"""Declared tools in the running bot, against a server on loopback and real programs."""

import asyncio
import base64
import html
import json
import os
import secrets
import sys
from dataclasses import dataclass, field
from itertools import count, product
from urllib.parse import quote, quote_plus, unquote

import pytest
from aiohttp import web
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.net.page_fetcher import MAX_BYTES
from agent.util.output_capture import END_BYTES
from agent.util.secret_redactor import SecretRedactor
from tests.support import sample_files
from tests.support.config import load_config
from tests.support.fakes.model import KEY, Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.bot import model_config, slack_config, toml
from tests.support.shells import find_processes
from tests.support.waiting import free_port, until

ALLOW = [{"action": "allow"}]
TOKEN = 'zq7x/k9w+"é {x}&=\\jv3m'
SHOW = [sys.executable, "-Sc", "import json, os, sys; print(json.dumps([sys.argv[1:], os.getenv('X')]))"]
TRICKS = [
    "",
    ".",
    "..",
    "%2e%2e",
    "../a",
    "a/..",
    "a\\b",
    "?a=b#c",
    "a&b=c",
    "a\r\nB: c",
    "-rf",
    "@f",
    "\0",
    "$(id) {x}",
]


@dataclass
class ReceivedRequest:
    method: str
    target: str
    headers: dict
    body: object


@dataclass
class RecordingServer:
    url: str = ""
    seen: list = field(default_factory=list)

    async def answer(self, request):
        return web.Response(text="ok")

    async def handle(self, request):
        body = await request.json() if request.can_read_body else None
        self.seen.append(ReceivedRequest(request.method, request.raw_path, dict(request.headers), body))
        return await self.answer(request)

    def replies(self, *responses):
        waiting = list(responses)

        async def answer(_):
            return waiting.pop(0)

        self.answer = answer


@pytest.fixture
async def api():
    api = RecordingServer()
    async with serving([web.route("*", r"/{path:[\s\S]*}", api.handle)]) as api.url:
        yield api


@pytest.fixture
def declare(tmp_path):
    """Reads the tools from a file, so that `${NAME}` is expanded."""

    def declare(env=(), /, **tools):
        described = {name: {"description": "Does it."} | each for name, each in tools.items()}
        (file := tmp_path / "threadhand.toml").write_text(toml({"tools": described}))
        return load_config(file, {"TOKEN": TOKEN, **dict(env)}).settings.tools

    return declare


@pytest.fixture
def sleep_command():
    return f"sleep 200.{secrets.randbelow(10**9)}"


def leaks(text):
    return [piece for piece in ("zq7x", "k9w", "jv3m", KEY) if piece in text]


async def test_typed_values_land_in_the_path_the_query_the_headers_and_the_body(start, use, declare, api, model):
    parameters = {
        "name": "string",
        "count": {"type": "integer", "minimum": 1, "default": 3, "description": "How many."},
        "dry": "boolean",
        "share": "number",
        "tags": {"type": "list", "optional": True},
        "note": {"optional": True},
    }
    tool = {
        "parameters": parameters,
        "method": "PUT",
        "url": api.url + "/v1/{name}.json?dry={dry}&tag={tags}&note={note}",
        "headers": {"X-Count": "n={count}", "X-Note": "{note}", "User-Agent": "ours"},
        "body": {"spec": {"n": "{count}", "of": ["{share}", True]}, "tags": "{tags}", "say": "{{{name}}} {dry}"},
    }
    app = await start(tools=declare(t=tool), rules=ALLOW)
    results = await use(
        app,
        Use("t", name="a b?", count=5.0, dry=True, share=0.5, tags=["x&y", "ü"], note="hi"),
        Use("t", name="c", dry=False, share=2),
        Use("t", name="c", dry=False, share=2, count=0),
        Use("t", name="c", dry=False, share=2, host="elsewhere"),
    )
    full, least = api.seen
    assert results[:2] == ["ok", "ok"] and all("Invalid arguments" in each for each in results[2:])
    assert (full.method, full.target) == ("PUT", "/v1/a%20b%3F.json?dry=true&tag=x%26y&tag=%C3%BC&note=hi")
    assert full.body == {"spec": {"n": 5, "of": [0.5, True]}, "tags": ["x&y", "ü"], "say": "{a b?} true"}
    assert [full.headers[each] for each in ("X-Count", "X-Note", "User-Agent")] == ["n=5", "hi", "ours"]
    assert (least.target, least.body) == (
        "/v1/c.json?dry=false",
        {"spec": {"n": 3, "of": [2, True]}, "say": "{c} false"},
    )
    assert "X-Note" not in least.headers
    [schema] = [
        each["function"]["parameters"] for each in model.heard[0].body["tools"] if each["function"]["name"] == "t"
    ]
    assert schema["required"] == ["name", "dry", "share"]
    assert schema["properties"]["count"] == parameters["count"]


async def test_a_post_asks_shows_its_defaults_and_sends_the_rest_as_json(start, configured, slack, use, declare, api):
    parameters = {"service": "string", "replicas": {"type": "integer", "default": 2}}
    tool = {"parameters": parameters, "method": "POST", "url": api.url + "/{service}"}
    app = await start(tools=declare(t=tool))
    assert "Not run" in (await use(app, Use("t", service="..")))[0] and not slack.prompt()
    await use(app, Use("t", service="shop"))
    assert '{"replicas": 2}' in slack.prompt().text and not api.seen

    await app.reload(configured(tools=declare(t=tool | {"url": api.url + "/v2/{service}"})))
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert "I ask again" in slack.prompt().text and not api.seen
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    [seen] = api.seen
    assert (seen.target, seen.body, seen.headers["Content-Type"]) == ("/v2/shop", {"replicas": 2}, "application/json")


async def test_any_string_arrives_as_itself_in_its_place_or_is_refused(start, use, declare, api):
    x = {"parameters": {"x": "string"}, "read_only": True}
    post = x | {"method": "POST"}
    tools = declare(
        path=post | {"url": api.url + "/path/{x}/b?c=d"},
        query=post | {"url": api.url + "/query/b?x={x}&c=d"},
        header=post | {"url": api.url + "/header/b?c=d", "headers": {"X": "{x}"}},
        body=post | {"url": api.url + "/body/b?c=d", "body": {"x": "{x}", "y": "<{x}>"}},
        argument=x | {"command": [*SHOW, "{x}", "b"]},
        operand=x | {"command": [*SHOW, "--", "{x}", "b"], "env": {"X": "{x}"}},
    )
    app, loop, numbers = await start(tools=tools), asyncio.get_running_loop(), count(100)

    async def check(value):
        api.seen.clear()
        # Each in a channel of its own, where no earlier post holds the answer back.
        told = await use(app, *(Use(name, x=value) for name in tools), channel=f"C{next(numbers)}")
        results = dict(zip(tools, told, strict=True))
        taken = [name for name, result in results.items() if not result.startswith("Error: Not run")]
        seen = {each.target.split("/")[1]: each for each in api.seen}
        assert {*seen} == {name for name in taken if tools[name].url} and len(seen) == len(api.seen)
        assert {"query", "body"} <= {*taken} and ("operand" in taken) == ("\0" not in value)
        assert len(taken) == len(tools) or not value.isalnum()
        for name, each in seen.items():
            path, _, query = each.target.partition("?")
            segments = ["", name, *[value] * (name == "path"), "b"]
            assert [*map(unquote, path.split("/"))] == segments and not {".", "..", ""} & {*segments[1:]}
            pairs = [[*map(unquote, pair.split("="))] for pair in query.split("&")]
            assert pairs == [*[["x", value]] * (name == "query"), ["c", "d"]]
            assert each.headers.pop("X", None) == (value if name == "header" else None)
            assert each.body == ({"x": value, "y": f"<{value}>"} if name == "body" else None)
            assert {*map(str.lower, each.headers)} <= {*map(str.lower, seen["body"].headers)}
        if "argument" in taken:
            assert json.loads(results["argument"]) == [[value, "b"], None] and not value.startswith(("-", "@"))
        if "operand" in taken:
            assert json.loads(results["operand"]) == [["--", value, "b"], value]

    @settings(max_examples=15)
    @given(st.lists(st.sampled_from(TRICKS) | st.text(max_size=8), max_size=3).map("".join))
    @example("plain")
    def for_any(value):
        asyncio.run_coroutine_threadsafe(check(value), loop).result()

    for each in TRICKS:
        await check(each)
    await asyncio.to_thread(for_any)


async def test_a_slash_is_encoded_only_where_a_pattern_allows_it(start, use, declare, api):
    tool = {"url": api.url + "/{x}", "read_only": True}
    app = await start(
        tools=declare(
            plain=tool | {"parameters": {"x": "string"}},
            slashed=tool | {"parameters": {"x": {"pattern": "[a-z./]+"}}},
            cookie=tool | {"parameters": {"x": "string"}, "headers": {"Cookie": "a={x}"}},
        )
    )
    refused = [Use("plain", x="a/b"), Use("plain", x="a%2fb"), Use("cookie", x="b;admin=1")]
    refused += [Use("slashed", x=value) for value in ("a/../b", "a\n", "A")]
    *results, taken = await use(app, *refused, Use("slashed", x="a/b"))
    assert taken == "ok" and "ok" not in results and [each.target for each in api.seen] == ["/a%2Fb"]


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE"])
async def test_a_write_whose_connection_drops_is_sent_once_and_not_repeated_unasked(
    start, slack, model, declare, api, method
):
    async def drop(request):
        request.transport.close()
        await asyncio.Future()

    api.answer = drop
    model.answers(Say(Use("t")), Say(Use("t")))
    app = await start(tools=declare(t={"method": method, "url": api.url}), rules=ALLOW)
    await slack.mention("go")
    await app.idle()
    assert model.heard[1].results[0].startswith("Outcome unknown") and len(api.seen) == 1
    assert "cut off earlier" in slack.prompt().text


async def test_only_a_write_that_may_have_arrived_has_an_unknown_outcome(start, use, declare, api):
    async def answer(request):
        if request.path == "/slow":
            await asyncio.Future()
        return web.Response(status=int(request.path[1:]), text="why " * 9000, headers={"Location": "/moved"})

    api.answer = answer
    tool = {"parameters": {"x": "string"}, "method": "POST", "url": api.url + "/{x}"}
    down, tls = f"http://127.0.0.1:{free_port()}", api.url.replace("http", "https")
    kinds = {"write": tool, "read": tool | {"read_only": True}}
    # Only the calls that are meant to time out get a short timeout, which a busy machine could trip for the others.
    impatient = {f"impatient_{name}": settings | {"timeout": 4} for name, settings in kinds.items()}
    tools = declare(**kinds, **impatient, down={"url": down}, tls={"url": tls})
    app = await start(tools=tools, rules=ALLOW)
    cases = list(product(("write", "read"), ("slow", "302", "307", "404", "500", "502", "503", "504")))
    calls = [Use(f"impatient_{name}" if x == "slow" else name, x=x) for name, x in cases]
    results = dict(zip(cases, await use(app, *calls), strict=True))
    unknown = [case for case, result in results.items() if not result.startswith("Error: ")]
    assert unknown == [("write", x) for x in ("slow", "302", "502", "504")] and len(api.seen) == len(cases)
    assert all(results[case].startswith("Outcome unknown") for case in unknown)
    assert "redirect to /moved, which is not followed" in results["read", "302"]
    assert "status 404.\n\nwhy why" in results["write", "404"] and max(map(len, results.values())) < 2500
    refused, untrusted = await use(app, Use("down"), Use("tls"))
    assert refused == "Error: The request was not sent, because the server can't be reached (Connection refused)."
    assert untrusted.startswith("Error: The request was not sent, because TLS failed")


async def test_answers_are_decoded_or_kept_as_files(start, use, declare, api, model):
    api.replies(
        web.Response(body="Привет".encode("koi8-r"), content_type="text/plain", charset="koi8-r"),
        web.Response(status=204),
        web.Response(status=202, text="queued"),
        web.Response(body=bytes(range(256)) + TOKEN.encode()),
        web.Response(body=bytes(range(256)) * 50_000),
        web.Response(body=sample_files.pdf("".join(f"\\{ord(each):03o}" for each in KEY))),
        web.Response(body=sample_files.image(), content_type="image/png"),
    )
    app = await start(tools=declare(t={"url": api.url + "?key=${TOKEN}"}), rules=ALLOW)
    results = [(await use(app, Use("t")))[0] for _ in range(7)]
    assert results[0] == "Привет" and "204 and no text" in results[1] and results[2].endswith("202.\n\nqueued")
    assert all("left out because it holds a secret" in results[n] for n in (3, 5)) and "over 10 MB" in results[4]
    assert "The file t.png follows" in results[6] and "t.png" in model.heard[-1].last


async def test_no_secret_comes_back_from_a_server(start, slack, use, declare, api, model, tmp_path):
    async def echo(request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        assert token == request.query["key"] == (await request.json())["key"] == TOKEN
        spellings = [token, request.raw_path, json.dumps(token), KEY, f"1 of port {request.url.port}, pin 4711"]
        status, headers = int(request.query["status"]), {"Location": f"/?{quote(token)}"}
        return web.Response(status=status, text="\n".join(spellings), headers=headers)

    api.answer, port = echo, api.url.rpartition(":")[2]
    tool = {
        "parameters": {"status": "integer"},
        "method": "POST",
        "url": "http://127.0.0.1:${PORT}/v${V}?key=${TOKEN}&status={status}",
        "headers": {"Authorization": "${AUTH}"},
        "body": {"key": "${TOKEN}", "pin": "${DOOR_PIN}"},
    }
    env = {"PORT": port, "V": "1", "AUTH": f"Bearer {TOKEN}", "DOOR_PIN": "4711"}
    app = await start(tools=declare(env, t=tool), rules=ALLOW, database=None)
    results = await use(app, *(Use("t", status=each) for each in (200, 307, 401, 502)))
    told = f'[secret]\n/v1?key=[secret]&status=200\n"[secret]"\n[secret]\n1 of port {port}, pin [secret]'
    assert results[0] == told and all(each.count("[secret]") >= 5 for each in results)
    stored = "".join(each.read_bytes().decode(errors="replace") for each in tmp_path.glob("threadhand.db*"))
    assert "[secret]" in stored and not leaks(f"{stored} {[each.body for each in model.heard]} {slack.finals()}")


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: quote(text).replace("%2B", "%2b"),
        quote_plus,
        lambda text: quote(quote(text, safe="")),
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
        html.escape,
    ],
)
def test_a_secret_is_found_in_each_spelling(spell):
    assert SecretRedactor([TOKEN])(f"<{spell(TOKEN)}>") == "<[secret]>"


def test_a_secret_is_found_in_its_parts_in_base64_and_under_another():
    hook, database = "https://h.example/hooks/T0123456789AB", "postgresql://me:p%40ssword@h/db?sslmode=require"
    scrub = SecretRedactor(["abcdefgh", "efghijkl", "first line\nsecond line", "Basic dXNlcjpw", hook, database])
    assert scrub("abcdefghijkl, second line, dXNlcjpw, p@ssword") == ", ".join(["[secret]"] * 4)
    assert scrub("/hooks/T0123456789AB is required") == "/hooks/[secret] is required"
    for user in ("a", "ab", "abc"):
        assert "[secret]" in scrub(base64.b64encode(f"{user}:abcdefgh".encode()).decode())


async def test_no_part_of_a_secret_is_left_where_an_answer_or_an_output_is_cut(start, use, declare, api, tmp_path):
    script = f"import os; t = os.getenv('T'); print('.' * {END_BYTES - 9} + t + '.' * 999 + t + '.' * {END_BYTES - 9})"
    api.replies(
        web.Response(text="." * (MAX_BYTES - 9) + TOKEN), web.Response(status=400, text="." * 991 + TOKEN + "." * 5000)
    )
    request, env = {"url": api.url + "?key=${TOKEN}"}, {"T": "${TOKEN}"}
    tools = declare(
        long=request,
        failing=request,
        flood={"command": [sys.executable, "-c", script], "env": env},
        killed={"command": ["sh", "-c", 'echo so far; printf %.9s "$T"; kill -KILL $$'], "env": env},
    )
    app = await start(tools=tools, rules=ALLOW, database=None)
    long, failing, flood, killed = await use(app, *map(Use, tools))
    assert "over 10 MB" in long and "[secret]" in failing and killed.endswith("so far\n")
    kept = [each.read_bytes().decode(errors="replace") for each in tmp_path.rglob("*") if each.is_file()]
    assert "bytes were dropped" in "".join(kept) and not leaks("".join([long, failing, flood, killed, *kept]))


async def test_optional_arguments_and_lists_leave_the_others_in_place(start, use, declare):
    parameters = {
        "limit": {"type": "integer", "optional": True},
        "labels": {"type": "list", "optional": True},
        "force": {"enum": ["--force"], "optional": True},
        "name": "string",
        "paths": {"type": "list", "default": []},
    }
    command = [*SHOW, "--limit={limit}", ["-l", "{labels}"], "{force}", "name={name}", "--", "{paths}"]
    nested = {"parameters": {"x": "string"}, "command": [*SHOW, "--", "ls", "{x}"]}
    app = await start(tools=declare(t={"parameters": parameters, "command": command}, nested=nested), rules=ALLOW)
    full, least, *refused = await use(
        app,
        Use("t", limit=-1, labels=["a b", "c"], force="--force", name="-n", paths=["-p", "*"]),
        Use("t", name=""),
        Use("t", name="a", labels=["b", "--all"]),
        Use("t", name="@file"),
        Use("nested", x="-R"),
    )
    assert json.loads(full)[0] == ["--limit=-1", "-l", "a b", "-l", "c", "--force", "name=-n", "--", "-p", "*"]
    assert json.loads(least)[0] == ["name=", "--"] and all(each.startswith("Error: Not run") for each in refused)


async def test_a_command_runs_in_the_configs_folder_with_only_its_own_environment(
    start, use, declare, tmp_path, monkeypatch, sleep_command
):
    monkeypatch.setenv("BOT_SECRET", "hunter2")
    (script := tmp_path / "go.sh").write_text(
        f'#!/bin/sh\npwd; cat; printf %s "$1" > given; echo "$1" >&2; {sleep_command} &'
    )
    script.chmod(0o755)
    tools = declare(
        go={"command": ["./go.sh", "${TOKEN}"]},
        env={"command": ["env"], "env": {"OURS": "${TOKEN}"}},
        reaps={"command": [sys.executable, "-c", "import os; os.wait()"]},
    )
    app = await start(tools=tools, rules=ALLOW)
    ran, env, reaped = await use(app, *map(Use, tools))
    assert ran == f"{tmp_path}\n[secret]\n" and (tmp_path / "given").read_text() == TOKEN
    assert f"PATH={os.environ['PATH']}\n" in env and "OURS=[secret]\n" in env and "BOT_SECRET" not in env
    assert "No child processes" in reaped
    await until(lambda: not find_processes(sleep_command))
    script.unlink()
    assert (await use(app, Use("go")))[0].startswith("Error: The command was not run")


async def test_a_command_is_capped_and_one_that_failed_has_still_run(start, use, declare, sleep_command):
    failing = {"command": ["sh", "-c", "echo oops; exit 3"]}
    tools = declare(
        write=failing,
        read=failing | {"read_only": True},
        slow={"command": ["sh", "-c", f"echo so far; {sleep_command}"], "timeout": "4s"},
        flood={"command": ["yes", sleep_command]},
    )
    write, read, slow, flood = await use(await start(tools=tools, rules=ALLOW), *map(Use, tools))
    assert write == "It failed with status 3.\n\noops\n" and read == f"Error: {write}"
    assert slow.startswith("Outcome unknown") and "timed out after 4 s" in slow and slow.endswith("so far\n")
    assert "printed over 100 MB" in flood
    await until(lambda: not find_processes(sleep_command))


async def test_stop_ends_a_commands_whole_tree(start, slack, model, declare, sleep_command):
    model.answers(Say(Use("t")))
    app = await start(
        tools=declare(t={"command": ["sh", "-c", f"setsid {sleep_command} & {sleep_command}; echo"]}), rules=ALLOW
    )
    thread = await slack.mention("go")
    await until(lambda: len(find_processes(sleep_command)) == 2)
    await slack.say("!stop", thread=thread)
    await app.idle()
    await until(lambda: not find_processes(sleep_command))
    assert any("outcome is unknown" in each for each in slack.finals())


async def test_the_death_of_the_bot_ends_a_commands_tree(bot, slack, model, sleep_command):
    model.answers(Say(Use("t")))
    tools = {"t": {"description": "Naps.", "command": ["sh", "-c", f"{sleep_command} & {sleep_command}; echo"]}}
    bot.configure(**model_config(model), slack=slack_config(slack), tools=tools, rules=ALLOW)
    await bot.start()
    await slack.mention("go")
    await until(lambda: len(find_processes(sleep_command)) == 2)
    await bot.end()
    await until(lambda: not find_processes(sleep_command))
