"""A result is seen only by those who could have had it themselves, and a private place only by its members."""

import asyncio
import json

import pytest

from agent.tools.decorator import tool
from bot.features.automation.jobs import store
from storage.schema import tables
from tests.support.config import add_tools
from tests.support.console import console as console
from tests.support.console import row_ids
from tests.support.fakes.model import Reason, Say, Use
from tests.support.waiting import until

SECRET = "salary-91234"
ADMINS = {"admins": ["slack:UBOSS"]}


@pytest.fixture(params=["account", "project", "role", "denied to one", "path", "private channel"])
def private(request, monkeypatch, project, slack):
    """A call whose result is for Ana, and not for Ben or the admin, with the config that makes it so."""

    @tool(read_only=True, personal=request.param == "account")
    async def payslip() -> str:
        return f"{SECRET} " * 4000

    add_tools(monkeypatch, payslip)
    (project / "pay.txt").write_text(SECRET)
    in_project = {"projects": {"hr": {"path": project}}, "places": {"*": {"project": "hr"}}}
    others = ["slack:UBEN", "slack:UBOSS"]
    match request.param:
        case "project":
            in_project["projects"]["hr"]["users"] = ["slack:UANA"]
            return Use("python", code="print(files)", files=["pay.txt"]), in_project
        case "role":
            rules = [{"tools": ["payslip"], "users": ["role:hr"], "action": "allow"}]
            rules += [{"tools": ["payslip"], "action": "ask", "approvers": ["role:hr"]}]
            return Use("payslip"), {"roles": {"hr": ["slack:UANA"]}, "rules": rules}
        case "denied to one":
            return Use("payslip"), {"rules": [{"tools": ["payslip"], "users": others, "action": "deny"}]}
        case "path":
            rules = [{"tools": ["read_file"], "users": others, "arguments": {"path": "pay.txt"}, "action": "deny"}]
            return Use("search_files", text="salary"), in_project | {"rules": rules}
        case "private channel":
            slack.closed |= {"COPS", "C1"}
            slack.members |= {"COPS": ["UANA"], "C1": ["UANA"]}
            slack.add(SECRET, channel="COPS")
            return Use("read_channel", place="#ops"), {}
    return Use("payslip"), {}


async def fetch_privately(app, slack, model, call):
    """Ana's turn reads the secret, thinks about it, and passes it to another tool. Its answer does not show it."""

    def script(heard):
        if heard.is_task:
            return Say(f"A summary with {SECRET}." if SECRET in json.dumps(heard.body) else "A summary.")
        if "look it up" in heard.last:
            return Say(call)
        if len(heard.results) == 1 and SECRET in heard.last:
            return Say(Reason(SECRET), "One moment.", Use("recall", query=SECRET))
        return Say("It is fine.")

    model.script = script
    thread = await slack.mention("look it up")
    await until(lambda: slack.prompt() or "It is fine." in "".join(slack.finals()))
    if slack.prompt():
        await slack.click(slack.prompt(), "Read it")
    await app.idle()
    assert SECRET in model.heard[-1].results[0]
    slack.members["C1"] += ["UBEN", "UBOSS"]
    return thread


async def asks(app, slack, model, user, thread, text="what did it say?"):
    """All that the model was sent for this message."""
    before = len(model.heard)
    await slack.mention(text, user=user, thread=thread)
    await app.idle()
    assert len(model.heard) > before
    return json.dumps([each.raw for each in model.heard[before:]])


async def test_another_persons_turn_has_only_what_the_thread_showed(start, slack, model, private):
    app = await start(**private[1])
    thread = await fetch_privately(app, slack, model, private[0])
    for text in ("what did it say?", "!btw what did it say?"):
        sent = await asks(app, slack, model, "UBEN", thread, text)
        assert SECRET not in sent and "One moment." in sent and "Withheld" in sent
    assert SECRET in await asks(app, slack, model, "UANA", thread)

    script = model.script
    model.script = lambda heard: (
        Say(Use("read_attachment", name="result-1")) if "whole" in heard.last else script(heard)
    )
    sent = await asks(app, slack, model, "UBEN", thread, "read it whole")
    assert SECRET not in sent and "for people with other rights. Make the call again" in sent


async def test_a_summary_is_for_those_who_may_see_all_that_it_was_made_of(start, slack, model, private):
    app = await start(**private[1])
    thread = await fetch_privately(app, slack, model, private[0])
    await asks(app, slack, model, "UANA", thread, "thanks")
    await asks(app, slack, model, "UANA", thread, "!compact")
    sent = await asks(app, slack, model, "UBEN", thread)
    assert SECRET not in sent and "look it up" in sent
    assert f"A summary with {SECRET}" in await asks(app, slack, model, "UANA", thread)


async def test_an_admin_sees_that_the_call_happened_and_not_its_result(console, slack, model, private):
    app = await console(**private[1])
    thread = await fetch_privately(app, slack, model, private[0])
    [session], [turn] = await row_ids(app, tables.sessions), await row_ids(app, tables.turns)
    for command in ("!trace", "!export", "!export atif"):
        await slack.mention(command, user="UBOSS", thread=thread)
    await app.idle()
    assert private[0].tool in slack.whispered("UBOSS")[0].replace("\\", "") and len(slack.shared()) == 2
    assert SECRET not in str([slack.whispered("UBOSS"), slack.shared()])

    pages = [f"sessions/{session}{end}" for end in ("", "/markdown", "/atif")]
    pages += [f"api/v1/turns/{turn}", f"api/v1/turns/{turn}/events"]
    boss, ana = await console.sign_in("UBOSS"), await console.sign_in("UANA")
    for page in pages:
        status, text = await boss.get(page)
        assert (
            status == 200 and private[0].tool in text.replace("\\", "") and "It is fine." in text and SECRET not in text
        ), page
        assert SECRET in (await ana.get(page))[1], page
    assert SECRET not in (await boss.get("audit"))[1]


@pytest.mark.parametrize("private", ["account"], indirect=True)
async def test_whoever_steers_narrows_what_the_turn_has_read(start, slack, model, private):
    app = await start()

    def script(heard):
        return Say(
            "Done." if "print it" in heard.said else Use("ask_user", question="Go on?") if heard.results else private[0]
        )

    model.script = script
    thread = await slack.mention("look it up")
    await app.idle()
    await slack.mention("print it", user="UBEN", thread=thread)
    await slack.say("yes", thread=thread)
    await app.idle()
    assert "print it" in model.heard[-1].said and SECRET not in json.dumps(model.heard[-1].body)


@pytest.mark.parametrize("private", ["account"], indirect=True)
async def test_a_subagents_task_and_report_keep_the_origin(console, slack, model, private):
    app = await console()

    def script(heard):
        if "find the pay" in heard.said and "delegate" not in heard.said:
            return Say(f"It is {SECRET}." if heard.results else private[0])
        return Say(Use("spawn", task="find the pay") if heard.last.endswith("delegate") else "Fine.")

    model.script = script
    thread = await slack.mention("delegate")
    await app.idle()
    assert SECRET in model.heard[-1].last
    assert SECRET not in await asks(app, slack, model, "UBEN", thread)
    boss = await console.sign_in("UBOSS")
    for session in await row_ids(app, tables.sessions):
        for page in (f"sessions/{session}", f"api/v1/sessions/{session}/turns", f"api/v1/sessions/{session}/messages"):
            assert SECRET not in (await boss.get(page))[1], page


@pytest.mark.parametrize("private", ["project", "role"], indirect=True)
async def test_whoever_loses_the_right_loses_the_result(start, configured, slack, model, private):
    app = await start(**private[1])
    thread = await fetch_privately(app, slack, model, private[0])
    await app.reload(configured(**json.loads(json.dumps(private[1], default=str).replace("UANA", "UBEN"))))
    assert SECRET not in await asks(app, slack, model, "UANA", thread)
    assert SECRET in await asks(app, slack, model, "UBEN", thread)


async def test_a_result_that_anyone_could_have_had_is_shared(start, slack, model, use, project):
    (project / "a.txt").write_text("The plan")
    rules = [{"users": ["slack:UANA"], "action": "allow"}]
    app = await start(projects={"site": {"path": project}}, places={"*": {"project": "site"}}, rules=rules)
    await use(app, Use("read_file", path="a.txt"))
    assert "The plan" in await asks(app, slack, model, "UBEN", use.thread)


@pytest.mark.parametrize("channel", ["COPS", "GGROUPDM"])
async def test_an_admin_outside_a_private_place_sees_its_figures_alone(
    console, slack, model, use, channel, database_url
):
    slack.titles[channel], slack.members[channel] = "ops", ["UANA", "UBEN"]
    slack.closed.add(channel)
    app = await console(database=database_url)
    await use(app, Use("recall", query=SECRET), text=f"is it {SECRET}?", channel=channel)
    await slack.react(slack.posts()[-1], "-1")
    [session], [turn] = await row_ids(app, tables.sessions), await row_ids(app, tables.turns)
    pages = ["sessions", f"sessions/{session}", f"sessions/{session}/markdown", "audit", "feedback", "api/v1/sessions"]
    pages += [f"api/v1/sessions/{session}/{end}" for end in ("messages", "turns")]
    pages += [f"api/v1/turns/{turn}", f"api/v1/turns/{turn}/events"]
    boss, operator = await console.sign_in("UBOSS"), await console.browser(Authorization="Bearer the-operators-token")
    for principal in (boss, operator):
        for page in pages:
            text = (await principal.get(page))[1]
            assert SECRET not in text and "Done." not in text, page
        assert "2 model calls" in (await principal.get(f"sessions/{session}"))[1]
        assert json.loads((await principal.get(f"api/v1/turns/{turn}"))[1])["spent"]["calls"] == 2

    slack.members[channel].append("UBOSS")
    assert SECRET in (await boss.get(f"sessions/{session}"))[1]


async def test_a_place_whose_members_can_not_be_read_stays_closed(console, slack, use):
    app = await console()
    await use(app, Use("recall", query=SECRET))
    [session], boss = await row_ids(app, tables.sessions), await console.sign_in("UBOSS")
    slack.errors["conversations.info"] = ["internal_error"]
    assert "only its figures" in (text := (await boss.get(f"sessions/{session}"))[1]) and SECRET not in text


async def test_whoever_leaves_a_private_place_loses_its_job_and_its_transcripts(console, slack, model, use):
    slack.closed.add("COPS")
    slack.members["COPS"] = ["UANA", "UBEN"]
    app = await console(rules=[{"action": "allow"}])
    await use(app, Use("schedule", name="recap", prompt="Recap.", cron="0 9 * * *"), channel="COPS")
    [job], ana = await app.db.read(store.list_all), await console.sign_in("UANA")
    model.script = lambda heard: Say(f"It was {SECRET}.")
    await slack.say(f"!jobs run {job.name}", channel="DUANA")
    await app.idle()
    [session] = [
        key
        for key, _ in await app.db.read(
            lambda conn: conn.execute(
                tables.runs.select().with_only_columns(tables.runs.c.session_id, tables.runs.c.id)
            ).all()
        )
    ]
    assert SECRET in (await ana.get(f"sessions/{session}"))[1]

    slack.members["COPS"].remove("UANA")
    assert (await ana.get(f"sessions/{session}"))[0] == 404
    for page in ("automation", f"api/v1/jobs/{job.name}/runs", f"sessions/{session}/markdown"):
        assert SECRET not in (await ana.get(page))[1], page
    heard = len(model.heard)
    await slack.say(f"!jobs run {job.name}", channel="DUANA")
    await app.idle()
    assert (await app.db.read(store.get, job.name)).paused and len(model.heard) == heard
    assert any(
        "no longer in its place, so it is paused" in post.text for post in slack.posts() if post.channel == "COPS"
    )


async def test_a_projects_recalled_memory_is_for_the_projects_users(start, slack, model, use, project):
    app = await start(projects={"hr": {"path": project, "users": ["slack:UANA"]}}, places={"*": {"project": "hr"}})
    await use(app, Use("remember", text=f"The pay is {SECRET}.", for_project=True), channel="DUANA")
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert SECRET in (await use(app, Use("recall", query="pay")))[0]
    model.script = lambda heard: Say("It is fine.")
    assert SECRET not in await asks(app, slack, model, "UBEN", use.thread)


@pytest.mark.parametrize("private", ["account"], indirect=True)
async def test_a_report_keeps_the_origin_of_what_was_written_before_a_steer(start, slack, model, private):
    app, go_on = await start(), asyncio.Event()

    def script(heard):
        if "be brief" in heard.said:
            return Say("That is all.")
        if "find the pay" in heard.said and "delegate" not in heard.said:
            return Say("It is", go_on, f" {SECRET}.") if heard.results else Say(private[0])
        return Say(Use("spawn", task="find the pay") if heard.last.endswith("delegate") else "Fine.")

    model.script = script
    thread = await slack.mention("delegate")
    await until(lambda: any(SECRET in each.last for each in model.heard) and slack.finals())
    await slack.mention("!subagents steer helper be brief", user="UBEN", thread=thread)
    await until(lambda: app.db.read(lambda conn: conn.execute(tables.inputs.select()).all()))
    go_on.set()
    await app.idle()
    assert any("be brief" in each.said for each in model.heard)
    assert SECRET not in await asks(app, slack, model, "UBEN", thread)


async def test_what_is_made_of_a_projects_instructions_is_for_its_users(start, slack, model, use, project):
    (project / "AGENTS.md").write_text(SECRET)
    app = await start(projects={"hr": {"path": project, "users": ["slack:UANA"]}}, places={"*": {"project": "hr"}})
    await use(app, Use("search_history", query=SECRET))
    model.script = lambda heard: Say("It is fine.")
    assert SECRET not in await asks(app, slack, model, "UBEN", use.thread)


async def test_a_scratch_file_has_the_origin_of_the_call_that_wrote_it(start, slack, use, monkeypatch):

    @tool(read_only=True, personal=True)
    async def payslip() -> str:
        return SECRET

    add_tools(monkeypatch, payslip)
    rules = [{"tools": ["edit_file"], "action": "ask"}, {"action": "allow"}]
    app = await start(rules=rules, agents={"default": {"model": "main/scripted", "tools": ["*", "shell"]}})
    await use(app, Use("shell", command="echo lunch > menu.txt"), user="UBEN")
    thread = use.thread
    await use(app, Use("payslip"), thread=thread)
    await use(app, Use("shell", command=f"echo {SECRET} > pay.txt; ln -s pay.txt link"), thread=thread)
    reads = [Use("read_file", path=path) for path in ("menu.txt", "pay.txt", "link")]
    reads += [Use("search_files", text="salary"), Use("share_file", path="pay.txt"), Use("shell", command="cat *")]
    menu, *others = await use(app, *reads, user="UBEN", thread=thread)
    assert "lunch" in menu and "lunch" in others[-1] and "for people with other rights" in others[0]
    assert SECRET not in str(others) and not slack.shared()
    assert SECRET in (await use(app, reads[1], thread=thread))[0]

    await use(app, Use("edit_file", path="pay.txt", old="salary", new="pay"), user="UBEN", thread=thread)
    assert "91234" not in slack.prompt().text
