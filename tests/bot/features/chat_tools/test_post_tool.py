"""Messages to other places and people."""

import pytest

from tests.support.fakes.model import Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import slack_config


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
