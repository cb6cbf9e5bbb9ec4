"""The bot with MCP servers that others wrote, and with one on the newest protocol."""

import asyncio
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent.util import process_tree
from tests.support.fakes.model import Say, Use
from tests.support.mcp_servers import office_server, wait_for_tool
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.real.npm import installed
from tests.support.real.programs import require
from tests.support.waiting import free_port, until

FORM = Use("all__trigger-elicitation-request")
ALLOW = [{"action": "allow"}]
EVERY_WAY = pytest.mark.parametrize("everything", ["stdio", "sse", "streamableHttp"], indirect=True)


@pytest.fixture(scope="module")
def node():
    folder, node = installed(LEDGER.with_name("node_servers")), require("node", package="nodejs")

    def settings(server, *args):
        program = folder / f"node_modules/@modelcontextprotocol/server-{server}/dist/index.js"
        return {"command": str(node), "args": ["--require", str(folder / "loopback.cjs"), str(program), *args]}

    return settings


@pytest.fixture
def everything(request, node):
    way, port = getattr(request, "param", "stdio"), free_port()
    with ExitStack() as stack:
        settings = node("everything", way)
        if way != "stdio":
            process = stack.enter_context(
                subprocess.Popen([settings["command"], *settings["args"]], env={"PORT": str(port)})
            )
            stack.callback(process.kill)
            settings = {"url": f"http://127.0.0.1:{port}/{'sse' if way == 'sse' else 'mcp'}"}
        yield {"all": settings}


async def reply(slack, thread, shown, text, user="UANA"):
    await until(lambda: any(shown in post.text and "to answer within" in post.footer for post in slack.posts(thread)))
    await slack.say(text, thread=thread, user=user)


@EVERY_WAY
async def test_images_and_resources_reach_the_model(start, slack, model, use, everything):
    app = await start(mcp=everything)
    await wait_for_tool(app, "all__echo")
    uri = "demo://resource/dynamic/text/2"
    picture, links, read = await use(
        app, Use("all__get-tiny-image"), Use("all__get-resource-links", count=2), Use("all__read_resource", uri=uri)
    )
    assert "all-1.png follows" in picture and model.heard[-1].pictures[0].startswith(b"\x89PNG") and not slack.shared()
    assert f"A link to the resource {uri}" in links and "This is a plaintext resource" in read
    await use(app, Use("send_file", name="all-1.png"), thread=use.thread)
    assert slack.shared()[0][0] == "all-1.png"


@EVERY_WAY
async def test_a_form_goes_to_whoever_made_the_call_and_stops_its_clock(start, slack, model, everything):
    slow = Use("all__trigger-long-running-operation", duration=1, steps=1)
    model.script = lambda heard: Say(heard.results[-1] if heard.results else FORM if "Ana" in heard.last else slow)
    app = await start(mcp={"all": everything["all"] | {"timeout": "4s"}}, rules=ALLOW)
    await wait_for_tool(app, FORM.tool)
    bens = await slack.mention("wait", user="UBEN")
    await until(lambda: slack.posts(bens))
    anas = await slack.mention("fill it in")
    await reply(slack, anas, "(1 of 13)", "Mallory", user="UBEN")
    await asyncio.sleep(4.5)
    await reply(slack, anas, "(1 of 13)", "Ana Alvarez")
    await slack.click(await until(lambda: slack.prompt(anas)), "Yes")
    await reply(slack, anas, "(3 of 13)", "skip")
    await reply(slack, anas, "(4 of 13)", "no address")
    await reply(slack, anas, "That won't do", "done")
    await app.idle()
    assert "Name: Ana Alvarez" in slack.finals(anas)[-1] and "Agreed to terms: true" in slack.finals(anas)[-1]
    assert len(slack.finals(bens)) == 1 and "completed" in slack.finals(bens)[0]


async def test_a_link_is_sent_privately(start, slack, model, everything):
    model.answers(Say(Use("all__trigger-url-elicitation", url="https://pay.test/x?a=1")), Say("Done."))
    app = await start(mcp=everything, rules=ALLOW)
    thread = await slack.mention("pay")
    await slack.click(await until(slack.prompt), "Done")
    await app.idle()
    assert "https://pay.test/x?a=1" in slack.dms("UANA")[0].text and "completed" in model.heard[-1].results[0]
    assert not any("pay.test" in each for each in slack.finals(thread))


@pytest.mark.parametrize("how", ["7", "!stop", "decline", "silence"])
async def test_a_question_on_the_newest_protocol_ends_with_its_call(start, slack, model, how, database_url):
    model.answers(Say(Use("office__book", room="A")), Say("Done."))
    config = model_config(model, question_timeout="3s" if how == "silence" else "1h")
    app = await start(**config, mcp=office_server(), rules=ALLOW, database=database_url)
    await wait_for_tool(app, "office__book")
    thread = await slack.mention("book")
    if how != "silence":
        await reply(slack, thread, "For how many?", how)
    await app.idle()
    [question] = [post for post in slack.posts() if "For how many?" in post.text]
    assert question.footer.startswith({"!stop": "Withdrawn", "silence": "It timed out"}.get(how, "Ana answered"))
    assert (model.heard[-1].results == ["booked A for 7"]) is (how == "7")
    assert slack.finals()[-1] == ("Stopped by Ana." if how == "!stop" else "Done.")


async def test_a_question_stands_under_its_lead_in_and_outlasts_a_bystanders_interruption(start, slack, model):
    model.answers(Say("Let me book it.", Use("office__book", room="A")), Say("Done."))
    app = await start(mcp=office_server(), rules=ALLOW)
    await wait_for_tool(app, "office__book")
    thread = await slack.mention("book")
    await reply(slack, thread, "For how many?", "!now something else", user="UBEN")
    await slack.say("7", thread=thread)
    await app.idle()
    assert slack.finals()[0] == "Let me book it." and model.heard[-1].results == ["booked A for 7"]


async def test_a_question_is_withdrawn_by_a_crash(bot, slack, model):
    model.answers(Say(Use("office__book", room="A")), Say("Done."))
    bot.configure(**model_config(model), slack=slack_config(slack), mcp=office_server(), rules=ALLOW)
    await bot.start()
    await slack.mention("book")
    [question] = await until(lambda: [post for post in slack.posts() if "For how many?" in post.text])
    await bot.restart()
    await bot.settled()
    assert question.footer.startswith("Withdrawn") and model.heard[-1].results[0].startswith("Outcome unknown")


async def test_hundreds_of_new_tools_are_searched_and_not_listed(start, model, use):
    app = await start(mcp=office_server(), rules=[{"tools": ["office__file_form_7"], "action": "deny"}])
    await wait_for_tool(app, "office__grow")
    await use(app, Use("office__grow", count=300))
    assert "search_tools" not in model.heard[0].tools
    await wait_for_tool(app, "office__makeCoffee")
    coffee, form = await use(app, Use("search_tools", query="make a coffee"), Use("search_tools", query="form 7"))
    assert coffee == "- office__makeCoffee: Brews an espresso." and "form_7:" not in form
    assert not any("__" in each for each in model.heard[-2].tools)
    assert "office__makeCoffee" in model.heard[-1].tools and sum("__" in each for each in model.heard[-1].tools) == 9
    assert await use(app, Use("office__makeCoffee"), thread=use.thread) == ["brewed"]


@pytest.mark.parametrize("untrusted", [False, True])
async def test_a_read_only_hint_counts_unless_the_server_is_untrusted(start, slack, use, node, project, untrusted):
    (project / "a.txt").write_text("hello")
    app = await start(mcp={"fs": node("filesystem", ".") | {"cwd": "site", "untrusted": untrusted}})
    await wait_for_tool(app, "fs__read_text_file")
    results = await use(app, Use("fs__read_text_file", path=str(project / "a.txt")))
    assert (results, bool(slack.prompt())) == ((None, True) if untrusted else (["hello"], False))


async def test_a_server_that_is_killed_in_mid_call_comes_back_by_itself(
    start, slack, model, use, node, everything, project
):
    app = await start(mcp=everything | {"fs": node("filesystem", str(project))}, rules=ALLOW)
    await wait_for_tool(app, "all__echo")
    await wait_for_tool(app, "fs__write_file")
    write = Use("fs__write_file", path=str(project / "a"), content="kept")
    using = asyncio.create_task(use(app, Use("all__trigger-long-running-operation", duration=60), write))
    await until(lambda: app.runtime.health.connections["MCP all"].busy)
    [pid] = [
        p.pid
        for p in process_tree.list_processes(os.getpid())
        if b"server-everything" in Path(f"/proc/{p.pid}/cmdline").read_bytes()
    ]
    os.kill(pid, signal.SIGKILL)
    assert "did not finish" in (await using)[0] and (project / "a").read_text() == "kept"
    await wait_for_tool(app, "all__echo")
    assert await use(app, Use("all__echo", message="back")) == ["Echo: back"]
