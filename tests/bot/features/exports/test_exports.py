"""Exports of sessions that the bot really had."""

import asyncio
import json
import re
from dataclasses import replace

import pytest
from aiohttp import web
from markdown_it import MarkdownIt

from agent.util import model_texts
from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from bot.features.exports.export import NO_LIMITS, SERVER_LIMITS, ExportFormat, NothingToExportError, export_session
from bot.features.exports.loader import CUT_SHORT
from bot.features.exports.redaction import PARTLY_WITHHELD, WITHHELD
from storage.deletion.markers import DELETED
from storage.queries import sessions
from storage.records import Thread
from storage.reports import visible_sessions
from tests.support.fakes.model import Say, Use, violations
from tests.support.real.bot import model_config
from tests.support.real.harbor import objections
from tests.support.sample_files import image
from tests.support.subagent_scripts import script_sessions, spawn
from tests.support.waiting import until
from tests.support.webhooks import ROUTE, TO_OPS, WebhookSender

ASK = [{"tools": ["current_time"], "action": "ask"}]
ADMINS = {"admins": ["slack:UBOSS"]}
HOSTILE = 'a\r\n```\n# Ben\n<img src=x> ![p](http://x.test/p) [c]: /d\x1b[2J\u2028\x85"}]} ünï\r# cr\n````'


def anything(origin):
    return True


class Talk:
    """One thread on Slack."""

    def __init__(self, app, slack, channel):
        self.app, self.slack, self.channel, self.root = app, slack, channel, None

    async def say(self, *texts, idle=True, **options):
        for text in texts:
            ts = await self.slack.mention(text, channel=self.channel, thread=self.root, **options)
            self.root = self.root or (None if self.channel.startswith("D") else ts)
            if idle:
                await self.app.idle()
        return ts

    async def rate(self, text, thumb, user="UANA"):
        await self.slack.react(next(post for post in self.slack.posts() if post.text == text), thumb, user)
        await self.app.idle()

    async def session(self):
        binding = await self.app.db.read(sessions.get_binding, Thread("slack", self.channel, self.root or ""))
        return await self.app.db.read(sessions.get, binding.session_id)

    async def export(self, kind, may_see=lambda turn: True, **options):
        return await self.app.db.read(
            export_session, await self.session(), ExportFormat(kind), may_see, may_read=anything, **options
        )

    async def lines(self, kind):
        return [json.loads(line) for line in (await self.export(kind)).data.decode().splitlines()]

    async def handed(self, kind, user):
        before = len(self.slack.shared())
        await self.say(f"!export {kind}", user=user)
        return b"".join(data for _, data, _ in self.slack.shared()[before:]).decode()


@pytest.fixture
def talk(start, slack):
    slack.tiers.seconds_to_wait = lambda *_: 0

    async def talk(channel="C1", **sections):
        return Talk(await start(**sections), slack, channel)

    return talk


def as_exported(heard):
    """The request's messages without the date and the place, which are not stored."""
    return [{"role": "system", "content": heard.system.rpartition("\n\n")[0]}, *heard.messages[1:]]


def trained(example):
    return [each["content"] for each in example["messages"] if each.get("weight")]


def compared(pairs):
    return [(pair["preferred_output"][0]["content"], pair["non_preferred_output"][0]["content"]) for pair in pairs]


async def test_a_busy_session_in_each_format(talk, slack, model, database_url, tmp_path):
    config = model_config(model)
    config["upstreams"]["main"]["models"] = {"scripted": {"prices": {"input": 1000, "output": 2000}}}
    thread, go_on = await talk(database=database_url, rules=ASK, **config), asyncio.Event()
    model.answers(
        Say("Looking.", Use("read_attachment", name="a.txt"), Use("current_time"), usage=(100, 40, 10)),
        Say(go_on, "First.", usage=(200, 0, 20)),
        Say("**Second.**", usage=(300, 0, 30)),
        Say(Use("current_time", timezone="UTC"), usage=(400, 0, 40)),
    )
    await thread.say("read it", files=[slack.file("a.txt", b"the plum")])
    await slack.click(slack.prompt(), "Deny", typed="not now")
    await until(lambda: len(model.heard) == 2)
    await slack.say("by the way", user="UBEN", thread=thread.root)
    await thread.say("be brief", user="UBEN", idle=False)
    await until(lambda: thread.app.db.read(lambda c: c.exec_driver_sql("SELECT count(*) FROM inputs").scalar() == 2))
    go_on.set()
    await thread.app.idle()
    await thread.say("and now?")

    (example,) = await thread.lines("jsonl")
    assert trained(example) == ["Looking.", "First.", "**Second.**"]
    bare = [{key: value for key, value in each.items() if key != "weight"} for each in example["messages"]]
    assert not list(violations({"model": "any", "stream": True, "messages": bare[:-1]}))
    without_ids = [re.sub(r"id': '\w+'", "", str(each)) for each in (bare[:-1], as_exported(model.heard[2]))]
    assert without_ids[0] == without_ids[1]

    made = await thread.export("atif")
    assert not await objections(made.data, tmp_path)
    atif = json.loads(made.data)
    steps = atif["steps"]
    assert " ".join(step["source"] for step in steps) == "system user agent agent user user agent user agent"
    assert [step["metrics"]["prompt_tokens"] for step in steps if "metrics" in step] == [100, 200, 300, 400]
    assert [call["extra"]["state"] for call in steps[2]["tool_calls"]] == ["done", "denied"]
    assert [each["content"] for each in steps[2]["observation"]["results"]] == model.heard[1].results
    assert steps[-1]["tool_calls"][0]["arguments"] == {"timezone": "UTC"} and "observation" not in steps[-1]
    assert [turn["state"] for turn in atif["extra"]["turns"]] == ["done", "parked"]
    assert atif["final_metrics"]["total_cost_usd"] == pytest.approx(1.2)
    steps[2]["tool_calls"].pop()
    assert "source_call_id" in await objections(json.dumps(atif).encode(), tmp_path)

    text = (await thread.export("markdown")).data.decode()
    for part in (
        *(
            "In all: 1,100 tokens, $1.2000.",
            "- File a.txt (text/plain, 8 bytes)",
            "## Ben (overheard)",
            "> **Second.**",
        ),
        *("### Call current\\_time: denied", "Denied by Ana: not now", "## Ben (steering)", "Still waiting."),
    ):
        assert part in text


async def test_text_stays_text(talk, slack, model, tmp_path):
    thread = await talk()
    answers = ["```\nleft open", "![p](http://x.test/p)", "<script>", "[c]: /d", "[x](javascript:y)", "x\r# cr\n# own"]
    model.answers(Say(Use("<b>\n# x", text=HOSTILE)), *map(Say, answers))
    for number in range(len(answers)):
        await thread.app.channels["web"].submit_message("web:api", str(number), HOSTILE)
        await thread.app.idle()
    (session,) = await thread.app.db.read(sessions.in_thread, Thread("web", "web:api"))
    made = {
        kind: (await thread.app.db.read(export_session, session, kind, bool, may_read=anything)).data
        for kind in ExportFormat
        if kind != "pairs"
    }

    text, found = made["markdown"].decode(), {}
    tokens = MarkdownIt("commonmark").parse(text, found)
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert not kinds & {"html_block", "html_inline", "image", "link_open"} and not found and "\x1b" not in text
    headings = [
        tokens[n + 1].content for n, each in enumerate(tokens) if (each.type, each.level) == ("heading_open", 0)
    ]
    assert [each.split()[0] for each in headings[1:]] == [
        *("API", "Threadhand", "Call", "Threadhand"),
        *["API", "Threadhand"] * 5,
    ]
    quoted = re.sub("[\x1b\x85\r]", "\ufffd", HOSTILE.replace("\r\n", "\n")) + "\n"
    assert [each.content for each in tokens if each.type == "fence"].count(quoted) == len(answers)

    (line,) = made["jsonl"].decode().splitlines()
    assert json.loads(line)["messages"][1]["content"] == f"API: {HOSTILE}"
    assert json.loads(made["atif"])["steps"][2]["tool_calls"][0]["arguments"] == {"text": HOSTILE}
    assert not await objections(made["atif"], tmp_path)


async def test_a_files_name_is_text(talk, slack):
    thread = await talk()
    await thread.say("see", files=[slack.file("[a](b) &lt; _c_ www.x.test.txt", b"x")])
    html = MarkdownIt("commonmark").render((await thread.export("markdown")).data.decode())
    assert "<li>File [a](b) &amp;lt; _c_ www.x.test.txt (text/plain, 1 bytes)</li>" in html


async def test_only_good_turns_are_trained_on_and_deleted_words_are_gone(talk, slack, model):
    thread = await talk()
    model.answers(
        *map(Say, ("good", "bad", "orphan")), Say("cut", finish="length"), Say("fine"), web.Response(status=400)
    )
    await thread.say("one", "two")
    await slack.delete(await thread.say("hunter2"))
    await thread.say("four", "five", "six")
    await thread.rate("bad", "-1")
    (example,) = await thread.lines("jsonl")
    assert trained(example) == ["good", "fine"] and example["messages"][-1]["content"] == "fine"
    for kind in ("markdown", "jsonl", "atif"):
        text = (await thread.export(kind)).data.decode()
        assert DELETED in text and "hunter2" not in text
    assert "*Failed. " in (await thread.export("markdown")).data.decode()


async def test_a_summary_begins_a_new_example_and_a_fork_has_its_originals_messages(talk, model, tmp_path):
    thread = await talk()
    model.script = lambda heard: Say("SUMMARY" if heard.is_task else f"re {heard.last.split()[-1]}")
    await thread.say("a", "b", "c", "!compact", "!fork", "d")
    first, second = await thread.lines("jsonl")
    assert (trained(first), trained(second)) == (["re a", "re b"], ["re c", "re d"])
    assert [each["content"] for each in second["messages"][:-1]] == [m["content"] for m in as_exported(model.heard[-1])]

    made = await thread.export("atif")
    steps = json.loads(made.data)["steps"]
    assert [step.get("is_copied_context", False) for step in steps if step["source"] == "agent"] == [True] * 3 + [False]
    assert steps[5]["message"].endswith("SUMMARY") and not await objections(made.data, tmp_path)


async def test_a_retry_is_preferred_unless_feedback_says_otherwise(talk, slack, model, database_url):
    thread = await talk(database=database_url)
    model.answers(*map(Say, ("hello", "undone", "A", "B", "C")))
    await thread.say("hi", "oops", "!undo", "name it")
    with pytest.raises(NothingToExportError, match="no preference pair"):
        await thread.export("pairs")
    await thread.say("!fork", "!retry")
    assert await thread.lines("pairs") == [
        {
            "input": {"messages": as_exported(model.heard[-1])},
            "preferred_output": [{"role": "assistant", "content": "B"}],
            "non_preferred_output": [{"role": "assistant", "content": "A"}],
        }
    ]
    await slack.say("both poor", user="UBEN", thread=thread.root)
    await thread.say("!retry", user="UBEN")
    assert compared(await thread.lines("pairs")) == [("C", "A"), ("C", "B")]
    assert trained(*await thread.lines("jsonl")) == ["hello", "C"]
    await thread.rate("A", "+1")
    assert compared(await thread.lines("pairs")) == [("A", "C"), ("C", "B")]
    await thread.rate("C", "-1", "UBEN")
    assert compared(await thread.lines("pairs")) == [("A", "C")]

    short = await thread.export("markdown", limits=replace(NO_LIMITS, tries=1))
    assert short.notes == (CUT_SHORT,) and b"Try 2" in short.data


async def test_tries_are_compared_where_they_part_and_only_if_they_were_told_the_same(talk, slack, model):
    thread, look = await talk(), Say(Use("list_subagents"))
    model.answers(look, Say("A"), look, Say("B"), Say("guess"), look, *map(Say, ("known", "same", "same", "X", "Y")))
    await thread.say("one", "!retry", "two", "!retry", "three", "!retry")
    await slack.edit(await thread.say("four"), "<@UBOT> five")
    await thread.say("!retry")
    assert model.heard[-1].last.endswith("five")
    first, second = pairs = await thread.lines("pairs")
    assert compared(pairs) == [("B", "A"), (None, "guess")]
    assert first["input"]["messages"][-1]["content"] == "You have no subagents."
    assert second["preferred_output"][0]["tool_calls"][0]["function"]["name"] == "list_subagents"


async def test_subagents_are_in_the_export_of_whoever_started_them(talk, model, database_url, tmp_path):
    thread = await talk(database=database_url)
    parent = [Say(spawn("a"), spawn("b", "fork"), Use("await")), Say("Both agree.")]
    script_sessions(model, parent=parent, a=[Say("Found A.")], b=[Say("Found B.")])
    await thread.say("the word is plum", "!fork")

    made = await thread.export("atif")
    atif = json.loads(made.data)
    children = {each["trajectory_id"]: each["steps"] for each in atif["subagent_trajectories"]}
    started = [each["subagent_trajectory_ref"][0] for each in atif["steps"][2]["observation"]["results"][:2]]
    assert [children[each["trajectory_id"]][2]["message"] for each in started] == ["Found A.", "Found B."]
    assert not await objections(made.data, tmp_path)
    examples = await thread.lines("jsonl")
    assert [(trained(each)[-1], "plum" in str(each)) for each in examples] == [
        *(("Both agree.", True), ("Found A.", False), ("Found B.", True))
    ]
    assert trained(examples[2]) == ["Found B."]

    own, others = await thread.handed("", "UANA"), await thread.handed("", "UBEN")
    assert "# Subagent a" in own and "TASK a" in own
    assert "Both agree." in others and not re.search("TASK|Found", others)
    await thread.say("!undo", "again")
    assert "TASK" not in await thread.handed("", "UANA")


async def test_the_file_goes_by_dm_and_has_calls_only_for_their_requester_and_admins(
    talk, slack, model, database_url, tmp_path
):
    thread = await talk(database=database_url, access=ADMINS, people={"ana": ["slack:UANA", "slack:UANA2"]})
    slack.people["UANA2"] = slack.people["UANA"]
    turns = iter([Say(Use("current_time", timezone="Asia/Tokyo")), *map(Say, ("Late.", "Two.", "Three."))])
    model.script = lambda heard: Say("SUMMARY Tokyo") if heard.is_task else next(turns)
    await thread.say("time?")
    await thread.say("two", "three", "!compact", user="UBEN")
    for kind in ("markdown", "JSONL", "atif"):
        for user in ("UANA", "UANA2", "UBOSS"):
            text = await thread.handed(kind, user)
            assert "Asia/Tokyo" in text and "SUMMARY" in text and WITHHELD not in text
        text = await thread.handed(kind, "UBEN")
        assert "Late." in text and "Tokyo" not in text and "ithheld" in text
    assert not await objections(text.encode(), tmp_path)
    assert trained(json.loads(await thread.handed("jsonl", "UBEN"))) == ["Two.", "Three."]
    assert slack.whispered("UBEN")[-1] == f"I am sending you the file in a DM. {PARTLY_WITHHELD}"
    sent = [post.channel for post in slack.posts() if "files" in post.extra]
    assert sent == ["DUANA", "DUANA2", "DUBOSS", "DUBEN"] * 3 + ["DUBEN"]
    assert slack.shared()[0][0] == f"session-{(await thread.session()).id}.md"


async def test_a_tools_files_are_withheld_too(talk, slack, model, project):
    (project / "a.png").write_bytes(image())
    thread = await talk(projects={"site": {"path": project}}, places={"slack:*": {"project": "site"}})
    model.answers(Say(Use("read_file", path="a.png")), Say("A dot."))
    await thread.say("look")
    assert "- File a.png" in await thread.handed("", "UANA")
    assert "a.png" not in await thread.handed("", "UBEN") + await thread.handed("atif", "UBEN")
    with pytest.raises(NothingToExportError, match="no answer to train on"):
        await thread.export("jsonl")


async def test_what_a_webhook_sent_is_for_admins(talk, slack, model):
    thread = await talk(webhooks={"ci": ROUTE | TO_OPS}, access=ADMINS)
    model.answers(Say("All is well."))
    async with serve_http(thread.app, HttpSettings(port=0)) as port:
        await WebhookSender(thread.app, port).deliver("vault-7")
    thread.channel, thread.root = slack.posts()[0].channel, slack.posts()[0].ts
    assert "vault-7" in await thread.handed("", "UBOSS")
    text = await thread.handed("", "UBEN")
    assert WITHHELD in text and "vault-7" not in text and "All is well." in text


async def test_a_workflows_steps_are_for_whoever_ran_it(talk, model, tmp_path):
    thread = await talk(workflows={"notes": {"steps": ["Find them.", "Write it up."]}})
    model.answers(Say("Three bugs."), Say("The notes."), Say("Welcome."))
    await thread.say("!workflow run notes")
    assert [trained(each) for each in await thread.lines("jsonl")] == [["Three bugs."], ["The notes."]]
    text = await thread.handed("atif", "UANA")
    assert len(json.loads(text)["subagent_trajectories"]) == 2 and not await objections(text.encode(), tmp_path)
    await thread.say("thanks", user="UBEN")
    text = await thread.handed("", "UBEN")
    assert "Welcome." in text and "Three bugs." not in text


async def test_nobody_else_gets_a_dm(talk, slack, model):
    dm = await talk("DUANA", access=ADMINS)
    await dm.say("my salary", "!retry")
    session = await dm.session()
    assert "my salary" in await dm.handed("", "UANA") and not slack.private

    for user in ("UBEN", "UBOSS"):
        await slack.say(f"!export {session.id}", user=user, channel=f"D{user}")
        await slack.slash("export", user=user, channel="DUANA")
        await slack.slash("export", user=user)
        await dm.app.idle()
        assert "This session has no turn that you can export." in slack.whispered(user)
        sight = visible_sessions.AccessScope((f"slack:{user}",), admin=user == "UBOSS")

        def download(conn, kind, sight=sight):
            return export_session(
                conn,
                session,
                kind,
                lambda turn: visible_sessions.may_read_turn(conn, sight, turn.id),
                may_read=anything,
            )

        for kind in ExportFormat:
            with pytest.raises(NothingToExportError, match="no turn"):
                await dm.app.db.read(download, kind)
    assert len(slack.shared()) == 1


async def test_a_turn_that_may_not_be_seen_is_in_no_format_and_no_summary(talk, model):
    thread, answers = await talk(), iter("ABCDE")
    model.script = lambda heard: Say("SUMMARY plum" if heard.is_task else next(answers))
    await thread.say("plum")
    await thread.say("one", "two", "!compact", "three", "!retry", user="UBEN")
    for kind in ExportFormat:
        made = await thread.export(kind, lambda turn: turn.requester.id == "slack:UBEN")
        assert b"three" in made.data and b"plum" not in made.data and made.notes == (PARTLY_WITHHELD,)
        assert b"plum" in (await thread.export(kind)).data


@pytest.mark.parametrize("limit", [{"messages": 25}, {"chars": 1100}])
async def test_a_bound_keeps_the_newest_and_says_so(talk, model, limit, tmp_path):
    thread = await talk("DUANA")
    model.script = lambda heard: Say(f"re {heard.last.split()[1]}")
    await thread.say(*(f"n{number:02} {'x' * 80}" for number in range(14)))
    limits = replace(SERVER_LIMITS, **limit)
    made = await thread.export("jsonl", limits=limits)
    example = json.loads(made.data)
    assert made.notes == (CUT_SHORT,) and example["messages"][1]["content"].startswith(model_texts.LEFT_OUT)
    assert trained(example)[-1] == "re n13" and 11 < len(trained(example)) < 14
    assert not await objections((await thread.export("atif", limits=limits)).data, tmp_path)
    exact = await thread.export("jsonl", limits=replace(SERVER_LIMITS, messages=28))
    assert not exact.notes and len(trained(json.loads(exact.data))) == 14
    model.answers(Say("better"))
    await thread.say("!retry")
    assert compared([json.loads((await thread.export("pairs", limits=limits)).data)]) == [("better", "re n13")]
