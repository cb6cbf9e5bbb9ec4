import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from bot.config.base import StartError
from storage.queries import audit, usage
from tests.support.fakes.model import Say, Use
from tests.support.real import fast_agent
from tests.support.real.bot import model_config, slack_config
from tests.support.real.programs import require
from tests.support.waiting import until

UNKNOWN = "its outcome is unknown"


@pytest.fixture
def coder(start, model, runner_config):
    async def coder(*flags, sections=None, agent=None, **settings):
        config = model_config(model, runner=runner_config(*flags, **settings), **agent or {})
        return await start(**config, **sections or {})

    return coder


def received(folder, method):
    """What the runners under this folder were sent."""
    lines = (line for file in folder.glob("**/heard.jsonl") for line in file.read_text().splitlines())
    return [each.get("params") for each in map(json.loads, lines) if each.get("method") == method]


def prompts_to(folder):
    return [each["prompt"][0]["text"] for each in received(folder, "session/prompt")]


def runner_processes():
    def is_ours(file):
        with suppress(OSError):
            return (words := file.read_bytes().split(b"\0"))[1:2] == [b"-S"] and b"%d" % os.getpid() in words

    return list(filter(is_ours, Path("/proc").glob("[0-9]*/cmdline")))


@pytest.fixture
def tell(slack):
    async def tell(app, text, thread=None, **who):
        ts = await slack.mention(text, thread=thread, **who)
        await app.idle()
        return thread or ts

    return tell


async def test_its_words_and_progress_stream_and_one_process_serves_the_thread(coder, slack, model, tell, tmp_path):
    app = await coder(agent={"instructions": "Be terse."})
    thread = await slack.mention("say Looking. | work Read <!channel> *a.py* | wait")
    await until(lambda: any(p.draft and "Looking." in p.text and "a.py" in str(p.fields) for p in slack.posts()))
    assert "<!channel>" not in str(slack.posts()[0].fields)
    await tell(app, "!now say Done SURROGATE.", thread)
    assert slack.finals()[0] == "Looking." and slack.finals()[-1] == "Done ?."
    first, second = prompts_to(tmp_path)
    assert "Be terse." in first and second == "Ana: say Done SURROGATE."
    assert len(received(tmp_path, "initialize")) == len(received(tmp_path, "session/cancel")) == 1 and not model.heard


async def test_a_steer_is_its_next_prompt(coder, slack, tell, tmp_path):
    app = await coder()
    thread = await slack.mention("sh until [ -e go ]; do sleep .05; done; echo One.")
    await until(lambda: prompts_to(tmp_path))
    await slack.say("say Two.", thread=thread)
    await until(lambda: app.db.read(lambda conn: conn.exec_driver_sql("SELECT 1 FROM inputs").all()))
    (next(tmp_path.glob("**/heard.jsonl")).parent / "go").touch()
    await app.idle()
    assert slack.finals() == ["One.", "Two."]


async def test_its_request_for_permission_is_a_prompt_under_the_rules(coder, slack, tmp_path):
    rules = [
        {"tools": ["runner__execute"], "arguments": {"command": "touch a"}, "action": "allow"},
        {"tools": ["runner__*"], "arguments": {"command": "rm *"}, "action": "deny", "name": "keep"},
        {"tools": ["runner__*"], "action": "ask", "approvers": ["slack:UBEN"]},
    ]
    app = await coder(sections={"rules": rules})
    await slack.mention("say First. | ask touch a | ask touch a; rm a | ask touch b | insist touch c")
    prompt = await until(slack.prompt)
    assert "`runner__execute`" in prompt.text and '"command": "touch b"' in prompt.text
    await slack.click(prompt, "Approve")
    await until(lambda: slack.whispered("UANA"))
    assert not list(tmp_path.glob("scratch/*/b"))
    await slack.click(prompt, "Approve", user="UBEN")
    await app.idle()

    assert {each.name for each in tmp_path.glob("scratch/*/?")} == {"a", "b"}
    said = [each for each in slack.finals() if "runner__execute" not in each]
    assert said == ["First.\n\nRan it.\n\nI may not.", "Ran it.\n\nI may not."]
    assert not any(post.draft or post.buttons for post in slack.posts())
    trail = [
        (e.event.what, e.event.rule) for e in await app.db.read(audit.page, 0, 0, 99) if e.tool == "runner__execute"
    ]
    assert [what for what, _ in trail if what.startswith("call")] == [
        *("call started", "call done", "call denied", "call started", "call done")
    ]
    assert ("call denied", "keep") in trail and ("prompt approved", "rules[3]") in trail


@pytest.mark.parametrize("how", ["Deny", "timeout", "steer", "!stop"])
async def test_only_an_approval_lets_it(coder, slack, tmp_path, how):
    rules = [{"tools": ["runner__*"], "action": "ask", "timeout": 1 if how == "timeout" else 60}]
    app = await coder(sections={"rules": rules})
    thread = await slack.mention("ask touch a")
    if how == "Deny":
        await slack.click(await until(slack.prompt), how)
    elif how != "timeout":
        await until(slack.prompt)
        await slack.say(how, thread=thread)
    await app.idle()
    assert not list(tmp_path.glob("scratch/*/a")) and not any(post.draft or post.buttons for post in slack.posts())
    assert ("Heard steer" in slack.finals()) == (how == "steer")
    assert sum(UNKNOWN in each for each in slack.finals()) == (how == "!stop")


async def test_a_persons_thinking_is_not_its_time_and_a_grant_covers_only_that_command(coder, slack, tmp_path):
    app = await coder(timeout=8)
    await slack.mention("ask echo >> a | ask echo >> a | ask touch b")
    prompt = await until(slack.prompt)
    await asyncio.sleep(8)
    await slack.click(prompt, "Approve for this session")
    await until(lambda: (other := slack.prompt()) and "touch b" in other.text)
    await slack.click(slack.prompt(), "Deny")
    await app.idle()
    assert {each.name: each.read_text() for each in tmp_path.glob("scratch/*/?")} == {"a": "\n\n"}


async def test_the_rules_say_who_may_use_it(coder, slack, tell, tmp_path):
    app = await coder(sections={"rules": [{"tools": ["runner"], "users": ["slack:UBEN"], "action": "deny"}]})
    thread = await tell(app, "say Never.", user="UBEN")
    assert "the rules do not allow Ben" in slack.finals()[0] and not received(tmp_path, "initialize")
    await tell(app, "say Yes.", thread)
    earlier, _, request = prompts_to(tmp_path)[0].rpartition("\n\n")
    assert "carry none of them out" in earlier and "Never." in earlier and request == "Ana: say Yes."


@pytest.mark.parametrize("step", ["wait", "hang"])
async def test_stop_cancels_it_and_ends_one_that_goes_on(coder, slack, tell, tmp_path, step, monkeypatch):
    monkeypatch.setattr("bot.features.runners.acp_connection.CANCEL_SECONDS", 1 if step == "hang" else 30)
    app = await coder()
    thread = await slack.mention(f"say So far. | {step}")
    await until(lambda: any("So far." in post.text for post in slack.posts()))
    await tell(app, "!stop", thread)
    assert slack.finals()[0] == "So far." and received(tmp_path, "session/cancel")
    await tell(app, "say Again.", thread)
    assert slack.finals()[-1] == "Again." and len(received(tmp_path, "initialize")) == 1 + (step == "hang")
    await until(lambda: len(runner_processes()) == 1)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("die", "it ended with status 3"),
        ("garbage", "it printed text that is not the Agent Client Protocol"),
        ("huge", "it sent a message of over 16 MB"),
        ("nonsense", "its answer does not fit the Agent Client Protocol"),
        ("error", "it is not signed in"),
        ("hang", "it timed out after 8 s"),
    ],
)
async def test_a_runner_that_breaks_is_told_of_and_not_sent_the_request_again(
    coder, slack, tell, tmp_path, step, cause, monkeypatch
):
    monkeypatch.setattr("bot.features.runners.acp_connection.CANCEL_SECONDS", 0.5)
    app = await coder(timeout=8 if step == "hang" else 60)
    thread = await tell(app, request := f"say Begun. | {step}")
    told = "\n".join(slack.finals())
    assert "Begun." in told and cause in told and "have not sent the request again" in told and "secret" not in told
    await slack.mention(request, thread=thread)
    assert "cut off earlier" in (await until(slack.prompt)).text and len(prompts_to(tmp_path)) == 1


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        (["mute"], {"start_timeout": 1}, "it did not answer within 1 s"),
        ([], {"read_only": []}, "it ended with status"),
        ([], {"mode": "careful"}, "it does not take the mode careful"),
    ],
)
async def test_one_that_does_not_start_has_done_nothing(coder, slack, tell, flags, settings, cause):
    await tell(await coder(*flags, **settings), "go")
    (told,) = slack.finals()
    assert f"did not get the request, because {cause}" in told
    await until(lambda: not runner_processes())


@pytest.mark.parametrize("loads", [True, False])
async def test_an_idle_one_is_ended_and_its_session_comes_back(coder, slack, tell, tmp_path, loads):
    app = await coder(*["loads"] * loads, idle_timeout=1)
    thread = await tell(app, "say Blue.")
    await until(lambda: not runner_processes())
    await tell(app, "say Green.", thread)
    assert slack.finals() == ["Blue.", "Green."] and len(received(tmp_path, "session/load")) == loads
    assert ('{"from": "you", "text": "Blue."}' in prompts_to(tmp_path)[1]) != loads


async def test_what_is_undone_is_unknown_to_it(coder, slack, tell, tmp_path):
    app = await coder("loads")
    thread = await tell(app, "say Blue.")
    for text in ("say Red.", "!undo", "say Green."):
        await tell(app, text, thread)
    assert "Blue." in (last := prompts_to(tmp_path)[-1]) and "Red." not in last
    assert len(received(tmp_path, "session/new")) == 2


async def test_its_processes_are_bounded(coder, slack, tell, tmp_path):
    app = await coder(max_processes=1)
    await tell(app, "say One.")
    await slack.mention("say Two. | wait")
    # A draft can be posted before the runner has started, so wait for the runner's own words.
    await until(lambda: any("Two." in post.text for post in slack.posts()))
    await slack.mention("say Three.")
    await until(lambda: "all 1 of its processes are at work" in "".join(slack.finals()))
    await until(lambda: len(runner_processes()) == 1)
    assert len(received(tmp_path, "initialize")) == 2


async def test_it_sees_its_folder_its_own_variables_and_no_more(coder, slack, tell, tmp_path, monkeypatch):
    monkeypatch.setenv("SLACK_SECRET", "hush")
    (tmp_path / "threadhand.toml").write_text("hush")
    app = await coder(env={"OWN": "mine"})
    await tell(app, f"sh pwd; echo $OWN $SLACK_SECRET; cat {tmp_path}/threadhand.toml; touch ~/kept")
    await tell(app, "sh ls ~; echo none")
    first, second = slack.finals()
    assert first.startswith("/work\nmine\n") and "hush" not in first and second == "none"


async def test_what_it_uses_counts_against_the_budgets(coder, slack, tell, tmp_path):
    app = await coder(sections={"budgets": [{"per": "all", "tokens_per_day": 2500, "cheaper_model": "main/small"}]})
    thread = await tell(app, "say A. | cost 0.25")
    await tell(app, "say B. | cost 0.75", thread)
    await tell(app, "say C.", thread)
    spent = await app.db.read(usage.spent, usage.EVERYONE, "2000-01-01")
    assert (spent.tokens, spent.usd) == (3000, 0.75) and len(prompts_to(tmp_path)) == 2
    assert {used.outcome for _, _, used in await app.db.read(usage.page, 0, 0, 9)} == {"done"}
    assert "budget" in slack.finals()[-1]


@pytest.mark.parametrize("compacts", [True, False])
async def test_its_capabilities_decide_the_commands(coder, slack, model, tell, tmp_path, compacts):
    app = await coder(*["compact"] * compacts, commands=["compact", "init", "review"])
    thread = await tell(app, "say Hello.")
    await tell(app, "!help all", thread)
    offered = slack.finals()[-1]
    assert "`/init`" in offered and "/review" not in offered and "login" not in offered and "`!model" not in offered
    assert ("`!compact`" in offered) == compacts
    for text in ("/init briefly", "/login", "!compact", "!model main/other"):
        await tell(app, text, thread)
    assert prompts_to(tmp_path)[1:] == ["/init briefly", "Ana: /login", *["/compact"] * compacts]
    assert "has no `!model`" in slack.finals()[-1]
    await tell(app, "!btw and so?", thread)
    assert len(model.heard) == 1 and len(prompts_to(tmp_path)) == 3 + compacts


async def test_a_config_that_can_not_work_is_refused(configured, start, model):
    with pytest.raises(ValueError, match="tools would have no effect"):
        configured(**model_config(model, runner={"command": "sh"}, tools=["shell"]))
    app = await start()
    with pytest.raises(StartError, match=r"runner\.command: there is no program no-such-runner"):
        await app.reload(configured(**model_config(model, runner={"command": "no-such-runner"})))


async def test_a_crash_withdraws_its_prompt_ends_it_and_sends_nothing_again(bot, slack, model, runner_config):
    rules = [{"tools": ["runner__*"], "arguments": {"command": "touch a"}, "action": "allow"}]
    bot.configure(**model_config(model, runner=runner_config("loads")), slack=slack_config(slack), rules=rules)
    await bot.start()
    thread = await slack.mention("ask touch a | ask touch b")
    await until(slack.prompt)
    await bot.restart()
    await bot.settled()
    await until(lambda: not runner_processes())
    assert not any(post.draft or post.buttons for post in slack.posts())
    assert "because the bot restarted" in slack.finals()[-1] and len(prompts_to(bot.folder)) == 1
    assert bot.query("SELECT state FROM calls ORDER BY id") == [("unknown",), ("done",), ("skipped",)]
    await slack.mention("say Back.", thread=thread)
    await until(lambda: "Back." in slack.finals())
    assert prompts_to(bot.folder)[1:] == ["Ana: say Back."]
    assert "opens a session, and can load one again" in (await bot.run("doctor")).stdout


@pytest.mark.timeout(900)
async def test_a_real_agent_raises_a_prompt_that_is_approved_in_chat(start, slack, model, tmp_path_factory):
    def script(request):
        if request.messages[-1]["role"] == "tool":
            return Say("It is ", "late.")
        names = [each["function"]["name"] for each in request.body["tools"]]
        return Say("I will look.", Use(next(each for each in names if "current_time" in each), timezone="UTC"))

    require("bwrap", package="bubblewrap")
    model.script = script
    runner = await asyncio.to_thread(fast_agent.runner_config, model, tmp_path_factory.mktemp("program"))
    app = await start(**model_config(model, runner=runner))
    await slack.mention("What time is it?")
    await until(slack.finals, 200)
    prompt = await until(slack.prompt)
    assert "timezone = UTC" in prompt.text and len(model.heard) == 1
    await slack.click(prompt, "Approve")
    await app.idle()
    assert slack.finals()[0] == "I will look." and slack.finals()[-1] == "It is late."
    assert "day_of_week" in model.heard[-1].results[0] and "Ana: What time is it?" in model.heard[0].last
    assert "✓ runner__" in slack.posts()[-1].footer
