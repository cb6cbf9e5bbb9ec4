"""Compares the public surface with the files in snapshots/, so that no refactoring changes it by accident.

After an intended change, run these tests with UPDATE_SNAPSHOTS=1 and review the diff of the files.
"""

import dataclasses
import inspect
import json
import os
import re
from pathlib import Path

import aiohttp
import pytest

from bot import extending
from tests.support.config import load_config
from tests.support.fakes.model import FakeModel
from tests.support.fakes.serving import serving
from tests.support.fakes.slack import FakeSlack
from tests.support.real import components, git
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.real.programs import require
from tests.support.waiting import until

HERE = Path(__file__).parent
API_TOKEN = "an-operator-token-that-is-long-enough"
EXTENSION = '''
from bot.extending import tool


@tool(read_only=True)
async def from_an_extension(text: str) -> str:
    """Repeat a text."""
    return text
'''


def assert_matches_snapshot(name, actual):
    text = actual if isinstance(actual, str) else json.dumps(actual, indent=1, ensure_ascii=False)
    text = text.rstrip("\n") + "\n"
    file = HERE / "snapshots" / name
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        file.write_text(text)
    assert text == file.read_text(), f"{name} has changed. If that is intended, run this with UPDATE_SNAPSHOTS=1."


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def configure_every_feature(bot, model, slack, stub_url):
    """`stub_url` is a server that answers 404. It stands for services that only have to be configured."""
    write_files(
        bot.folder,
        {
            "handbook/leave.md": "# Leave\n\nEveryone has 30 days.\n",
            "skills/review/SKILL.md": "---\nname: review\ndescription: Review a change.\n---\nRead it twice.\n",
            "wasm/echo/module.wasm": components.ECHO,
            "wasm/echo/manifest.toml": 'description = "Repeat the input."\nparameters = { text = "string" }\n',
            "wasm/parrot/module.wasm": components.ECHO,
            "wasm/parrot/manifest.toml": 'description = "Repeats a message."\nkind = "agent"\n',
            "site-packages/sample_extension.py": EXTENSION,
            "site-packages/sample-1.dist-info/METADATA": "Name: sample\nVersion: 1\n",
            "site-packages/sample-1.dist-info/entry_points.txt": (
                "[threadhand.tools]\nsample = sample_extension:from_an_extension\n"
            ),
        },
    )
    git.cloned(bot.folder / "remote.git", bot.folder / "site", {"README.md": "A site.\n"})
    bot.env["PYTHONPATH"] += f":{HERE / 'route_recorder'}:{bot.folder / 'site-packages'}"
    all_tools = ["*", "shell", "browser", "create_project"]
    config = model_config(model, tools=all_tools, context_tokens=500_000, max_listed_tools=200)
    config["agents"]["searcher"] = config["agents"]["default"] | {"max_listed_tools": 0}
    config["agents"]["coder"] = {"runner": {"command": require("false", package="coreutils"), "sandbox": False}}
    github = {"repository": "team/site", "token": "a-github-token", "api_url": stub_url}
    ticket = {"description": "Read a ticket.", "url": f"{stub_url}/{{id}}", "parameters": {"id": "integer"}}
    bot.configure(
        **config,
        slack=slack_config(slack),
        http={"api_token": API_TOKEN, "fronts": ["a2a", "openai", "mcp"]},
        access={"admins": ["slack:UBOSS"]},
        places={"slack:C2": {"agent": "searcher"}, "*": {"project": "site"}},
        projects={"site": {"path": "site", "github": github}},
        knowledge={"handbook": {"path": "handbook", "experts": ["slack:UBOSS"]}},
        mcp=bot.ledger,
        tools={"read_ticket": ticket},
        web={"search": {"provider": "searxng", "url": stub_url}},
        browser={"program": require("false", package="coreutils")},
        remote_agents={"planner": {"url": stub_url, "description": "Plans trips."}},
        wasm={},
        extensions={"sample": {}},
        workflows={"notes": {"steps": ["Write notes."]}},
        jobs={"digest": {"cron": "0 9 29 2 *", "prompt": "Post a digest.", "deliver_to": "slack:C1"}},
        webhooks={"ci": {"verify": "bearer", "secret": "a-long-secret", "deliver_to": "slack:C1"}},
    )


@dataclasses.dataclass
class Installation:
    """A running bot that has every feature configured, with the fakes that it talks to."""

    bot: Bot
    model: FakeModel
    slack: FakeSlack

    async def answer_to(self, text, **options):
        thread = await self.slack.mention(text, **options)
        [answer] = await until(lambda: self.slack.finals(thread))
        return answer

    async def tools_offered_for(self, text, **options):
        earlier = len(self.model.heard)
        await self.slack.mention(text, **options)
        requests = await until(lambda: [request for request in self.model.heard[earlier:] if request.tools])
        return [tool["function"] for tool in requests[0].body["tools"]]

    async def request(self, method, path, **options):
        headers = {"Authorization": f"Bearer {API_TOKEN}", "Accept": "application/json, text/event-stream"}
        async with aiohttp.request(method, self.bot.url + path, headers=headers, **options) as response:
            assert response.ok, await response.text()
            return await response.text()


@pytest.fixture(scope="module")
async def installation(tmp_path_factory):
    bot = Bot(tmp_path_factory.mktemp("installation"))
    async with FakeModel().running() as model, FakeSlack().running() as slack, serving([]) as stub_url:
        configure_every_feature(bot, model, slack, stub_url)
        try:
            await bot.start()
            yield Installation(bot, model, slack)
        finally:
            await bot.end()
    assert "Traceback" not in bot.log, bot.log


def config_lines(schema, definitions, key):
    """Yield one line for a key and for each key under it, with neither class names nor docstrings."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | {k: v for k, v in schema.items() if k != "$ref"}
    facts = {name: value for name, value in schema.items() if name not in ("title", "description", "$defs")}
    children = {f"{key}.{name}": child for name, child in facts.pop("properties", {}).items()}
    if children and isinstance(facts.get("default"), dict):
        del facts["default"]  # The keys under it state their own defaults.
    if "required" in facts:
        facts["required"] = sorted(facts["required"])
    children |= {f"{key}.<{pattern}>": child for pattern, child in facts.pop("patternProperties", {}).items()}
    children |= {f"{key}|{number}": child for number, child in enumerate(facts.pop("anyOf", ()), 1)}
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".<any>")):
        if isinstance(facts.get(keyword), dict):
            children[key + suffix] = facts.pop(keyword)
    yield f"{key.lstrip('.') or '(top level)'} {json.dumps(facts, sort_keys=True)}"
    for child_key, child in sorted(children.items()):
        yield from config_lines(child, definitions, child_key)


def test_config_keys(tmp_path):
    (file := tmp_path / "threadhand.toml").touch()
    schema = type(load_config(file, {}).settings).model_json_schema()
    assert_matches_snapshot("config_keys.txt", "\n".join(config_lines(schema, schema["$defs"], "")))


async def help_pages(bot, *command):
    """Return the help of a command and of every command under it, without frames and padding."""
    result = await bot.run(*command, "--help")
    assert result.returncode == 0, result.stderr
    lines = (re.sub(r"[─╭╮╰╯│ ]+", " ", line).strip() for line in result.stdout.splitlines())
    pages = ["\n".join([" ".join(["$ threadhand", *command, "--help"]), *filter(None, lines)])]
    if "COMMAND [ARGS]" in result.stdout:
        for name in re.findall(r"^│ ([a-z][a-z-]*) ", result.stdout, re.MULTILINE):
            pages += await help_pages(bot, *command, name)
    return pages


async def test_cli_commands(bot):
    bot.env["COLUMNS"] = "300"
    assert_matches_snapshot("cli.txt", "\n\n".join(await help_pages(bot)))


async def test_chat_commands(installation):
    pages = [f"> {command}\n{await installation.answer_to(command)}" for command in ("!help", "!help all")]
    assert_matches_snapshot("chat_commands.txt", "\n\n".join(pages))


async def test_tools_in_the_order_that_the_model_gets_them(installation):
    tools = await installation.tools_offered_for("Hello")
    assert_matches_snapshot("tool_order.txt", "\n".join(tool["name"] for tool in tools))
    assert_matches_snapshot("tools.json", tools)


async def test_tools_for_plan_mode_and_for_tool_search(installation):
    tools = await installation.tools_offered_for("!plan Tidy up", channel="C2")
    assert_matches_snapshot("tool_order_while_planning.txt", "\n".join(tool["name"] for tool in tools))
    special = [tool for tool in tools if tool["name"] in ("submit_plan", "search_tools")]
    assert len(special) == 2
    assert_matches_snapshot("tools_while_planning.json", special)


def test_http_routes(installation):
    assert_matches_snapshot("http_routes.txt", (installation.bot.folder / "routes.txt").read_text())


async def test_openapi_document(installation):
    document = json.loads(await installation.request("GET", "/api/v1/openapi.json"))
    document["info"]["version"] = "VERSION"
    text = json.dumps(document, indent=1, ensure_ascii=False, sort_keys=True)
    assert_matches_snapshot("openapi.json", text.replace(installation.bot.url, "URL"))


async def test_tools_of_the_mcp_gateway(installation):
    text = await installation.request("POST", "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    response = json.loads(text[text.index("{") :])
    assert_matches_snapshot("mcp_gateway_tools.json", response["result"]["tools"])


async def test_console_navigation_of_an_admin(installation):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        page = await (await browser.get(installation.bot.link)).text()
    navigation = re.search(r'<nav aria-label="Pages">(.*?)</nav>', page, re.DOTALL)[1]
    links = re.findall(r'<a href="([^"]*)"[^>]*>([^<]*)</a>', navigation)
    assert_matches_snapshot("console_navigation.txt", "\n".join(f"{label} {href}" for href, label in links))


async def test_doctor_checks(installation):
    findings = json.loads((await installation.bot.run("doctor", "--json")).stdout)["findings"]
    parts = dict.fromkeys(finding["part"] for finding in findings)
    assert_matches_snapshot("doctor_checks.json", {"keys": list(findings[0]), "parts": list(parts)})


async def test_metric_names(installation):
    page = await installation.request("GET", "/metrics")
    # The client library adds a `_created` series to a metric once that metric has a value.
    metrics = [line for line in re.findall(r"^# TYPE (.*)", page, re.MULTILINE) if "_created " not in line]
    assert_matches_snapshot("metrics.txt", "\n".join(sorted(metrics)))


def describe_export(name, value):
    """Yield the signature of a function, or of a class and its public members."""
    if not inspect.isclass(value):
        yield f"{name}{signature_of(value) if inspect.isfunction(value) else ''}"
        return
    builtin_bases = [base.__name__ for base in value.__mro__[1:-1] if base.__module__ == "builtins"]
    yield f"class {name}({', '.join(builtin_bases)})"
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    if inspect.isfunction(value.__init__) and value.__init__.__name__ == "__init__":
        yield f"    __init__{signature_of(value.__init__)}"
    for member_name in dir(value):
        member = inspect.getattr_static(value, member_name)
        is_inherited_from_exception = hasattr(Exception, member_name)
        if not (member_name.startswith("_") or member_name in fields or is_inherited_from_exception):
            yield f"    {member_name}{signature_of(member) if inspect.isfunction(member) else ''}"


def signature_of(function):
    """Return a signature in which the project's unexported types, whose names may change, read `Internal`."""

    def public_name(match):
        return match[1] if match[1] in extending.__all__ else "Internal"

    text = re.sub(r"\b(?:agent|bot|channels|storage)(?:\.\w+)*\.(\w+)", public_name, str(inspect.signature(function)))
    text = re.sub(r"\b(?:collections\.abc|typing|pathlib)\.| at 0x[0-9a-f]+", "", text)
    return f"{text} async" if inspect.iscoroutinefunction(function) else text


def test_extension_api():
    lines = [line for name in sorted(extending.__all__) for line in describe_export(name, getattr(extending, name))]
    assert_matches_snapshot("extending.txt", "\n".join(lines))
