"""Reminders, and jobs that post a fixed text."""

from bot.features.automation.jobs import store
from tests.support.fakes.model import Use
from tests.support.waiting import until


async def test_a_reminder_needs_no_approval_and_no_model(start, slack, model, use, database_url):
    slack.people["UANA"] = {"name": "Ana", "tz": "Asia/Tokyo"}
    app = await start(database=database_url)
    [result] = await use(app, Use("remind", text="Stretch. <!here>", at="2040-01-31T09:00"))
    echo, _ = slack.finals(thread := use.thread)
    assert echo.startswith("⏰ I will remind Ana on Tue 31 Jan 2040, 09:00 (Asia/Tokyo).") and "09:00" in result
    await slack.say(echo.split("`")[1], thread=thread)
    await app.idle()
    assert not await app.db.read(store.list_all)

    await use(app, Use("remind", text="Stretch. <!here>", after="1s"))
    fired = await until(lambda: next((each for each in slack.posts(use.thread) if each.footer == "Reminder"), None))
    await app.idle()
    assert (fired.text, fired.mentions, len(model.heard)) == ("⏰ Stretch. &lt;!here>", ["UANA"], 4)
    assert not await app.db.read(store.list_all)
    await use(app, Use("current_time"), text="what was that?", thread=use.thread)
    assert "You posted this reminder for Ana" in model.heard[-1].said


async def test_reminders_have_limits_and_heed_the_rules(start, slack, use):
    rules = [{"tools": ["remind"], "users": ["slack:UBEN"], "action": "ask"}]
    app = await start(automation={"reminders_per_person": 1}, rules=rules)
    results = await use(
        app,
        Use("remind", text="a", at="2020-01-01T09:00"),
        Use("remind", text="b"),
        Use("remind", text="c", after="1h", who="Ben"),
        Use("remind", text="d", cron="0 9 * * mon"),
        Use("remind", text="e", after="1h"),
    )
    wanted = (
        "has passed",
        "exactly one of",
        "only for someone who has asked",
        "on Monday (UTC)",
        "may have 1 reminders",
    )
    assert [each for each, result in zip(wanted, results, strict=True) if each not in result] == []
    assert await use(app, Use("remind", text="f", after="1h"), user="UBEN") is None and slack.prompt()


async def test_a_job_can_post_its_own_words(start, slack, model):
    await start(jobs={"standup": {"every": 1, "runs_per_day": 1, "post": "Stand-up!", "deliver_to": "slack:#ops"}})
    assert await until(slack.finals) == ["Stand-up!"] and not model.heard
