"""Messages to other places and people, reminders, and feedback."""

import time

import pytest

from bot.features.automation.jobs import store
from storage.queries import feedback, turns
from tests.support.fakes.model import Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import slack_config
from tests.support.waiting import until


def post(place, text="The deploy is done. <!channel>"):
    return Use("post_message", place=place, text=text)


async def approve(app, slack, model):
    await slack.click(prompt := slack.prompt(), "Approve")
    await app.idle()
    return prompt, model.heard[-1].results[-1]


async def test_a_post_is_previewed_and_asked_for_whatever_the_rules_allow(start, slack, model, use):
    app = await start(rules=[{"action": "allow"}])
    assert await use(app, post("#ops")) is None and list(slack.prompt().buttons) == ["Approve", "Deny"]
    assert "To #ops on Slack, on behalf of Ana:\n\n```\nThe deploy is done." in slack.prompt().text
    assert not [each for each in slack.posts() if each.channel == "COPS"]
    _, result = await approve(app, slack, model)
    [sent] = [each for each in slack.posts() if each.channel == "COPS"]
    assert sent.text == "On behalf of **Ana**:\n\nThe deploy is done. &lt;!channel>" and not sent.thread
    assert result == f"Posted: {slack.link(sent)}"


@pytest.mark.parametrize(
    ("name", "user"), [("@Ben", "UBEN"), ("Ben", "UBEN"), ("@cy", "UCY"), ("slack:UBOSS", "UBOSS")]
)
async def test_a_person_is_found_by_a_mention_by_the_config_or_by_id(start, slack, model, use, name, user):
    app = await start(people={"cy": ["matrix:@cy:example.org", "slack:UCY"]})
    await use(app, post(name, "Hello."), text="tell <@UBEN>")
    assert f"(slack:{user}), on behalf of Ana" in slack.prompt().text
    await approve(app, slack, model)
    assert [each.text for each in slack.dms(user)] == ["On behalf of **Ana**:\n\nHello."]
    await slack.say("Why?", user, f"D{user}")
    await app.idle()
    assert "You posted this:\n\nOn behalf of **Ana**" in model.heard[-1].said


async def test_nobody_is_asked_about_a_name_that_is_unknown_or_shared(start, slack, use):
    slack.people["UCY"] = {"name": "Ben"}
    app = await start()
    for name in ("@Ben", "@Dora"):
        assert "can't tell who" in (await use(app, post(name), text="tell <@UBEN>, not <@UCY>"))[0]
    assert not slack.prompt()


@pytest.mark.parametrize(
    ("place", "why"),
    [
        ("#hr", "it is private and the requester is not known to be in it"),
        ("#nowhere", "I am not in it"),
        ("CFOREIGN", "not_in_channel"),
        ("slack:UGUEST", "they have no access"),
        ("matrix:@ben:example.org", "not configured"),
    ],
)
async def test_a_post_that_cannot_be_made_says_why(start, slack, model, use, place, why):
    slack.titles["CHR"], slack.members["CHR"] = "hr", ["UBEN"]
    slack.closed.add("CHR")
    app = await start()
    await use(app, post(place))
    _, result = await approve(app, slack, model)
    assert result.startswith("Error: Nothing was posted") and why in result
    assert {each.channel for each in slack.posts()} == {"C1"}


async def test_a_name_never_falls_through_to_another_workspace(start, slack, model, use):
    async with FakeSlack("T2").running() as other:
        other.titles["CREL"] = "release"
        app = await start(slack=slack_config(slack) | {"accounts": {"eu": slack_config(other)}})
        await use(app, post("#release"))
        assert "Nothing was posted" in (await approve(app, slack, model))[1]
        await use(app, post("slack.eu:#release"))
        prompt, result = await approve(app, slack, model)
        assert "To #release on Slack.eu" in prompt.earlier[0] and result == f"Posted: {other.link(other.posts()[0])}"
        assert len(other.posts()) == 1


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


async def test_thumbs_are_stored_by_person_and_turn(start, slack, database_url):
    async def verdicts():
        await app.idle()
        found = [each.feedback for each in await app.db.read(feedback.latest_ratings, 0)]
        texts = [(await app.db.read(turns.get, each.turn_id)).result[-3:] for each in found]
        return sorted((text, each.person.name, each.value) for text, each in zip(texts, found, strict=True))

    app = await start(database=database_url)
    thread = await slack.mention("one")
    await app.idle()
    for text in ("two", "!status"):
        await slack.say(text, thread=thread)
        await app.idle()
    one, two, notice = slack.posts()
    for message, name, user in [
        (one, "+1", "UANA"),
        (one, "-1::skin-tone-3", "UBEN"),
        (two, "+1", "UANA"),
        (two, "-1", "UANA"),
        (two, "tada", "UBEN"),
        (two, "+1", "UGUEST"),
        (notice, "+1", "UBEN"),
        (slack.message(thread), "+1", "UBEN"),
    ]:
        await slack.react(message, name, user)
    assert await verdicts() == [("one", "Ana", 1), ("one", "Ben", -1), ("two", "Ana", -1)]

    await slack.react(two, "-1", added=False)
    await slack.react(one, "+1", added=False)
    await slack.react(one, "+1", at=str(time.time() - 60))  # A late retry.
    assert await verdicts() == [("one", "Ben", -1), ("two", "Ana", 1)]
    assert len(slack.posts()) == 3
