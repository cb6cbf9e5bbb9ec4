"""The commands with which an operator sets Slack up and looks back."""

import json
import signal

from yarl import URL

from tests.support.fakes.model import Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until


async def test_the_manifest_needs_no_config_and_its_link_holds_it(bot):
    (bot.folder / "threadhand.toml").write_text('slack.bot_token = "${NOT_SET_YET}"')
    manifest = json.loads((await bot.run("slack", "manifest")).stdout)
    link = URL((await bot.run("slack", "manifest", "--link")).stdout.strip())
    assert json.loads(link.query["manifest_json"]) == manifest
    assert manifest["settings"]["socket_mode_enabled"] and "agent_view" not in manifest["features"]
    refused = await bot.run("slack", "manifest", "--url", "http://hand.example.org")
    assert refused.returncode == 2 and "https://" in refused.stderr


async def test_two_workspaces_by_http_each_at_the_route_that_its_manifest_names(bot, slack, model):
    async with FakeSlack("T2").running() as other:
        accounts = {"us": slack_config(slack, "http"), "eu": slack_config(other, "http")}
        bot.configure(**model_config(model), slack={"accounts": accounts})
        await bot.start()
        for name, workspace in (("us", slack), ("eu", other)):
            options = ("--url", "https://hand.example.org/", "--account", name, "--agent-pane")
            settings = json.loads((await bot.run("slack", "manifest", *options)).stdout)["settings"]
            assert "agent_session_stopped" in settings["event_subscriptions"]["bot_events"]
            workspace.courier.request_url = bot.url + URL(settings["interactivity"]["request_url"]).path
            await workspace.mention(name)
        await bot.settled()
        assert (slack.finals(), other.finals()) == (["You said: Ana: us"], ["You said: Ana: eu"])


async def test_the_audit_trail_can_be_read_beside_the_server(bot, slack, model):
    model.answers(Say(Use("current_time", timezone="\x1b[2J")), Say("Done."))
    bot.configure(**model_config(model), slack=slack_config(slack), rules=[{"action": "ask"}])
    await bot.start()
    await slack.mention("time?")
    await slack.click(await until(slack.prompt), "Deny", typed="no")
    await bot.settled()

    _, decision, _ = map(json.loads, (await bot.run("audit", "--json", "--since", "1h")).stdout.splitlines())
    assert [decision[key] for key in ("person", "what", "tool", "arguments", "rule", "place", "detail")] == [
        *("slack:UANA", "prompt denied", "current_time", {"timezone": "\x1b[2J"}, "rules[1]", "C1", "Denied by Ana: no")
    ]
    plain = (await bot.run("audit")).stdout
    assert f"{decision['at']}  Ana (slack:UANA)  prompt denied  current_time" in plain and "\x1b" not in plain
    assert (await bot.run("audit", "--since", "0.001s")).stdout == ""


async def test_sighup_takes_a_good_config_whole_and_leaves_a_bad_one_alone(bot, slack, model):
    async def reloaded(sign, **changes):
        bot.configure(**config | changes)
        bot.process.send_signal(signal.SIGHUP)
        await until(lambda: sign in bot.log)
        await slack.mention("hi")
        await bot.settled()
        return model.heard[-1].system.split("\n\n")[-2]

    model.answers(Say("Hello.", usage=(100, 40, 5)))
    config = model_config(model, instructions="Old.") | {
        "slack": slack_config(slack),
        "access": {"admins": ["slack:UBOSS"]},
    }
    bot.configure(**config)
    await bot.start()
    new = model_config(model, instructions="New.")
    assert await reloaded("kept the old config", **new, rules=[{"action": "alow"}]) == "Old."
    assert "rules\\[1\\].action" in slack.dms("UBOSS")[0].text
    assert await reloaded("the config is reloaded", **new) == "New."
    assert slack.calls.count("apps.connections.open") <= 1
    table = (await bot.run("usage", "--by", "person")).stdout
    assert table.splitlines()[1].split() == ["slack:UANA", "2", "200", "80", "10", "$0.00"]
