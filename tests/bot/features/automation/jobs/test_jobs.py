"""Jobs from the config and from chat, as people see them."""

import pytest

from bot.features.automation.jobs import store
from bot.web.chat_transcript import read_transcript
from storage.queries import runs
from storage.records import Run, RunState, Thread
from tests.support.fakes.model import Say, Use
from tests.support.jobs import ADMINS, JOB, MODEL_ERROR, slash_command, wait_for_ended_run
from tests.support.waiting import until

STANDUP = Use("schedule", name="standup", prompt="Ask for updates.", cron="0 9 * * mon-fri")


async def test_a_job_comes_by_the_clock_and_a_reply_under_it_is_answered_by_its_session(
    start, slack, model, database_url
):
    model.answers(Say("Let me look.", 0.6, Use("current_time")), Say("Two things."), Say("The second."))
    job = {key: value for key, value in JOB.items() if key != "cron"} | {"every": 1, "runs_per_day": 1}
    app = await start(jobs={"digest": job}, database=database_url)
    [post] = await until(slack.posts)
    await app.idle()
    assert (post.channel, post.text, post.footer) == ("COPS", "**digest**\n\nTwo things.", "Job digest")
    await slack.say("which matters?", channel="COPS", thread=post.ts)
    await app.idle()
    assert slack.finals(post.ts) == ["The second."] and "What is new?" in model.heard[-1].said
    assert model.heard[-1].results


@pytest.mark.parametrize("nothing", ["[SILENT]", ""])
async def test_a_job_with_nothing_to_say_posts_nothing(start, slack, model, nothing):
    model.answers(Say(nothing))
    app = await start(jobs={"digest": JOB}, access=ADMINS)
    await slash_command(app, slack, "jobs run digest")
    assert not slack.posts() and ": silent in " in await slash_command(app, slack, "jobs history digest")


async def test_a_long_answer_goes_on_in_its_own_thread(start, slack, model):
    model.answers(Say("\n\n".join(["word " * 1500] * 3)))
    app = await start(jobs={"digest": JOB}, access=ADMINS)
    await slash_command(app, slack, "jobs run digest")
    assert [post.thread for post in slack.posts()] == [None, *[slack.posts()[0].ts] * 2]


async def test_a_retry_resumes_the_session_and_only_the_last_failure_is_posted(start, slack, model, bot):
    write = Say(Use("ledger__append", entry="mail"))
    model.answers(write, MODEL_ERROR, MODEL_ERROR, Say("Sent."), MODEL_ERROR)
    job = JOB | {"retries": 2, "backoff": 0.05}
    app = await start(jobs={"digest": job}, access=ADMINS, mcp=bot.ledger, rules=[{"action": "allow"}])
    await slash_command(app, slack, "jobs run digest")
    assert (await wait_for_ended_run(app)).backoff == 0.2 and model.heard[-1].results == ["wrote mail"]
    await slash_command(app, slack, "jobs run digest")
    await wait_for_ended_run(app)
    assert [text[:14] for text in slack.finals()] == ["**digest**\n\nSe", "**digest**\n\n⚠️"] and len(model.heard) == 7
    assert (await slash_command(app, slack, "jobs history digest")).count("after 3 attempts") == 2


async def test_a_retry_that_makes_the_same_write_again_is_asked_about(start, slack, model, bot):
    write = Say(Use("ledger__append", entry="mail"))
    model.answers(write, MODEL_ERROR, write)
    job = JOB | {"retries": 1, "backoff": 0.01}
    app = await start(jobs={"digest": job}, access=ADMINS, mcp=bot.ledger, rules=[{"action": "allow"}])
    await slash_command(app, slack, "jobs run digest")
    assert "has already run once" in (await until(slack.prompt)).text and bot.entries == ["mail"]


async def test_a_prompt_opens_the_jobs_thread_and_holds_off_the_next_run_until_stop(start, slack, model, database_url):
    model.answers(Say(Use("current_time")))
    rules = [{"users": ["job:digest"], "action": "ask"}]
    app = await start(jobs={"digest": JOB}, access=ADMINS, rules=rules, database=database_url)
    await slash_command(app, slack, "jobs run digest")
    heading, prompt = slack.posts()
    assert (heading.text, prompt.thread, prompt.mentions) == ("**digest**", heading.ts, ["UBOSS"])
    assert "last run has not ended" in await slash_command(app, slack, "jobs run digest")
    await slack.say("!stop", channel="COPS", thread=heading.ts)
    await app.idle()
    assert not prompt.buttons and slack.finals(heading.ts)[-1] == "Stopped."
    assert "stopped" in await slash_command(app, slack, "jobs history digest")


async def schedule_and_approve(app, slack, model, use=STANDUP, channel="C1"):
    model.answers(Say(use), Say("Set."), Say("Updates, please."))
    thread = await slack.mention("every weekday at 9, ask for updates", channel=channel)
    await app.idle()
    prompt = slack.prompt()
    assert not await app.db.read(store.list_all)
    await slack.click(prompt, "Approve")
    await app.idle()
    return thread, prompt


async def test_a_job_from_chat_asks_first_and_is_in_the_persons_time_zone(start, slack, model, database_url):
    slack.people["UANA"] = {"name": "Ana", "tz": "Asia/Tokyo"}
    app = await start(access=ADMINS, database=database_url)
    _, prompt = await schedule_and_approve(app, slack, model)
    assert "**At 09:00 on Monday through Friday (Asia/Tokyo)**, first on" in prompt.text
    [job] = await app.db.read(store.list_all)
    assert job.next_at % 86400 == 0  # 9:00 in Tokyo is midnight in UTC.

    assert "for Ana; next on" in await slash_command(app, slack, "jobs", user="UBEN")
    assert "no jobs that you can see" in await slash_command(app, slack, "jobs", user="UBEN", channel="COPS")
    assert "Ask for updates" not in await slash_command(app, slack, "jobs", channel="COPS")
    assert "Only Ana or an admin can run" in await slash_command(app, slack, "jobs run standup", user="UBEN")
    assert "is paused" in await slash_command(app, slack, "jobs pause standup", user="UANA")
    await slash_command(app, slack, "jobs run standup", user="UANA")
    assert (slack.posts(None)[0].channel, slack.finals(None)) == ("C1", ["**standup**\n\nUpdates, please."])
    assert "runs next on" in await slash_command(app, slack, "jobs resume standup", user="UANA")
    assert "is deleted" in await slash_command(app, slack, "jobs delete standup")
    assert not await app.db.read(store.list_all)


async def test_an_admin_learns_that_a_job_from_a_dm_has_failed_and_only_its_owner_why(start, slack, model):
    app = await start(access=ADMINS)
    await schedule_and_approve(app, slack, model, channel="DUANA")
    [job] = await app.db.read(store.list_all)
    failed = {"state": RunState.FAILED, "result": "The salary sheet is gone.", "ended_at": 2.0}
    await app.db.write(runs.add, Run(0, f"job:{job.name}", "automation", 1.0, **failed))
    assert "failed. The salary sheet is gone." in await slash_command(app, slack, "jobs history standup", user="UANA")
    assert (await slash_command(app, slack, "jobs history standup")).endswith(": failed.")


async def test_a_one_off_in_a_dm_is_known_to_the_conversation_there(start, slack, model):
    app = await start()
    await schedule_and_approve(app, slack, model, Use("schedule", name="once", prompt="Ask.", after="0.1s"), "DUANA")
    await until(lambda: "**once**\n\nUpdates, please." in slack.finals())
    await slack.say("what did you mean?", channel="DUANA")
    await app.idle()
    assert "You posted this:\n\nUpdates, please." in model.heard[-1].said


async def test_a_job_has_its_owners_rights_as_they_are_when_it_runs(start, slack, model, monkeypatch):
    monkeypatch.setattr("agent.permissions.groups.FRESH_SECONDS", 0)
    slack.groups = {"sre": ["UANA"], "staff": ["UANA"]}
    rules = [{"tools": ["current_time"], "users": ["slack:@sre"], "action": "allow"}]
    rules += [{"tools": ["current_time"], "action": "deny"}]
    app = await start(rules=rules, access=ADMINS | {"users": ["slack:@staff"]})
    await schedule_and_approve(app, slack, model)
    model.script = lambda heard: Say(heard.last) if heard.results else Say(Use("current_time"))
    for leaves in (None, "sre", "staff"):
        slack.groups[leaves or "other"] = []
        await slash_command(app, slack, "jobs run standup")
    allowed, denied, barred = (post.text for post in slack.posts(None) if post.channel == "C1")
    assert "UTC" in allowed and "rules do not allow Ana" in denied and "Ana, who has no access any more" in barred


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cron": "61 9 * * *"}, "is no cron schedule (bad minute)"),
        ({"cron": "0 9 30 2 *"}, "is no cron schedule"),
        ({"at": "2020-01-01T09:00"}, "That time has passed"),
        ({"at": "tomorrow"}, "valid datetime"),
        ({"every": "often"}, "not a length of time"),
        ({"after": "99999999d"}, "less than or equal"),
        ({"every": "1h", "timezone": "Mars/Olympus"}, "not an IANA time zone"),
        ({"every": "1h", "after": "1h"}, "exactly one of"),
    ],
)
async def test_a_bad_schedule_goes_back_to_the_model_and_nobody_is_asked(start, slack, model, given, cause):
    app = await start()
    model.answers(Say(Use("schedule", name="x", prompt="Go.", **given)), Say("Sorry."))
    await slack.mention("remind us")
    await app.idle()
    assert cause in model.heard[-1].results[0] and slack.finals() == ["Sorry."]


async def test_one_person_can_have_only_so_many_jobs(start, slack, model):
    app = await start(automation={"jobs_per_person": 1}, rules=[{"action": "allow"}])
    model.answers(Say(STANDUP, Use("schedule", name="b", prompt="Go.", every="1h")), Say("Done."))
    await slack.mention("two jobs")
    await app.idle()
    assert [result[:9] for result in model.heard[-1].results] == ["Scheduled", "Error: An"]


async def test_a_job_from_the_web_chat_has_a_fresh_session_and_shows_in_the_conversation(start, model):
    app = await start(rules=[{"action": "allow"}])
    model.answers(Say(STANDUP), Say("Set."), Say("Updates, plea", finish="length"))
    for number, text in enumerate(("the word is plum", "!jobs run standup")):
        await app.channels["web"].submit_message("web:admin", str(number), text)
        await app.idle()
    shown = (await app.db.read(read_transcript, Thread("web", "web:admin"))).items[-1].content
    assert shown.text == "Updates, plea" and shown.footer.startswith("Cut short") and "plum" not in model.heard[-1].said


async def test_a_deactivated_owners_job_does_not_run(start, slack, model):
    slack.people["UCY"] = {"name": "Cy", "deleted": True}
    app = await start(jobs={"digest": JOB | {"owner": "slack:UCY"}}, access=ADMINS | {"users": ["slack:UCY"]})
    await slash_command(app, slack, "jobs run digest")
    assert not model.heard and "whose account is deactivated" in slack.dms("UBOSS")[0].text
