"""The recipes in the docs, run as they are written but for the names of places and people."""

import hmac
import json
import re
import tomllib

import aiohttp
from aiohttp import web

from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.alertmanager import alertmanager
from tests.support.real.bot import model_config, slack_config
from tests.support.real.programs import ROOT
from tests.support.waiting import until

PULL = {
    "action": "opened",
    "number": 12,
    "repository": {"name": "shop", "full_name": "acme/shop"},
    "pull_request": {
        "html_url": "https://git.example.org/acme/shop/pull/12",
        "title": "Cache *all* prices",
        "body": None,
        "draft": False,
        "merged": False,
        "user": {"login": "ana"},
        "head": {"ref": "cache"},
        "base": {"ref": "main"},
        "changed_files": 2,
        "additions": 30,
        "deletions": 4,
    },
}


def block(heading, language):
    section = (ROOT / "docs/recipes.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


async def test_alertmanager_fires_the_agent_asks_the_on_call_and_the_thread_goes_on(bot, team, model, tmp_path):
    alias = f"#ops-{bot.port}:{team.ana.id.partition(':')[2]}"
    written = block("Alert triage", "toml").replace("slack:#ops", f"matrix:{alias}")
    recipe = tomllib.loads(written.replace("slack:@sre-oncall", f"matrix:{team.ben.id}"))
    bot.env["ALERTS_TOKEN"] = "a-long-token"
    bot.configure(**model_config(model), **team.config, **recipe, mcp=bot.ledger)
    await bot.start()
    room = await team.ana.open_room(team.ben)
    await team.ana.client.room_put_alias(alias, room)

    (tmp_path / "token").write_text("a-long-token")
    config = block("Alert triage", "yaml").replace("8780", str(bot.port))
    config = config.replace("/etc/alertmanager/threadhand-token", str(tmp_path / "token"))
    config = config.replace("route:\n", "route:\n  group_wait: 0s\n  group_interval: 1s\n")
    restart = Say("The workers are stuck.", Use("ledger__restart", service="checkout"))
    model.answers(Say(Use("ledger__pid")), restart, Say("Restarted."), Say("On web-3."), Say("It is over."))
    async with alertmanager(tmp_path, config) as manager:
        await manager.alert(alertname="CheckoutDown", instance="web-3")
        prompt = await until(lambda: team.ana.prompt(room), 120)
        [title] = team.ana.posts(room, None)
        assert (title.text, prompt.thread, title.encrypted) == ("🔥 **CheckoutDown**: firing", title.id, True)
        assert prompt.content["m.mentions"] == {"user_ids": [team.ben.id]}

        await team.ana.react(prompt, "✅")
        await until(lambda: bot.query("SELECT 1 FROM audit WHERE what = 'prompt attempt refused'"))
        assert not bot.entries
        await team.ben.react(await until(lambda: team.ben.prompt(room)), "✅")
        await until(lambda: "Restarted." in team.ana.finals(room, title.id), 120)
        assert bot.entries == ["restart checkout"]

        await team.ana.say(room, "which host was it?", title.id)
        await until(lambda: "On web-3." in team.ana.finals(room, title.id), 120)
        assert '"instance": "web-3"' in model.heard[-1].said
        await manager.alert(alertname="CheckoutDown", instance="web-3", resolved=True)
        await until(lambda: "It is over." in team.ana.finals(room, title.id), 120)
    assert team.ana.finals(room, title.id)[-2] == "✅ **CheckoutDown**: resolved"
    assert len(team.ana.posts(room, None)) == 1 and "All of them are resolved." in model.heard[-1].last


async def test_the_on_call_decide_a_restart_that_a_member_asks_for_in_a_dm(bot, slack, model):
    slack.groups["sre-oncall"], bot.env["ALERTS_TOKEN"] = ["UBEN"], "a-long-token"
    recipe = tomllib.loads(block("Alert triage", "toml"))
    bot.configure(**model_config(model), **recipe, slack=slack_config(slack), mcp=bot.ledger)
    model.answers(Say(Use("ledger__restart", service="production")), Say("Restarted."))
    await bot.start()
    await slack.say("restart production", channel="DUANA")
    [copy] = await until(lambda: slack.dms("UBEN"))
    await slack.click(await until(lambda: slack.dms("UANA") and slack.dms("UANA")[-1]), "Approve")
    await until(lambda: bot.query("SELECT 1 FROM audit WHERE what = 'prompt attempt refused'"))
    assert not bot.entries
    await slack.click(copy, "Approve", user="UBEN")
    await until(lambda: "Restarted." in slack.finals())
    assert bot.entries == ["restart production"]


async def test_a_pull_request_gets_one_thread(bot, slack, model, tmp_path):
    recipe, config = tomllib.loads(block("A pull-request summary", "toml")), model_config(model)
    slack.titles["CCODE"], bot.env["GITHUB_HOOK_SECRET"] = "code", "a-long-secret"
    bot.configure(**config | recipe | {"agents": config["agents"] | recipe["agents"]}, slack=slack_config(slack))
    await bot.start()

    model.answers(Say("It caches prices."), Say("Closed."))
    for event, action in (
        ("ping", ""),
        ("pull_request", "opened"),
        ("pull_request", "labeled"),
        ("pull_request", "closed"),
    ):
        raw = json.dumps(PULL | {"action": action}).encode()
        headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": action, "Content-Type": "application/json"}
        headers["X-Hub-Signature-256"] = f"sha256={hmac.new(b'a-long-secret', raw, 'sha256').hexdigest()}"
        async with aiohttp.request("POST", f"{bot.url}/hooks/pulls", data=raw, headers=headers) as response:
            assert response.status == 202
        await bot.settled()
    [title] = slack.posts(None)
    assert title.text == r"[shop#12](https://git.example.org/acme/shop/pull/12) Cache \*all\* prices"
    assert slack.finals(title.ts) == ["It caches prices.", "Closed."] and model.heard[0].tools == ["read_attachment"]

    listed = (await bot.run("hooks", "list")).stdout.splitlines()
    assert [line.split()[3] for line in listed] == ["ignored", "done", "ignored", "done"]
    body = (await bot.run("hooks", "show", "2")).stdout
    tried = await bot.run("hooks", "test", "pulls", "-", "-H", "X-GitHub-Event: pull_request", stdin=body)
    assert re.search(r"Session key: +acme/shop#12", tried.stdout) and "ana wants to merge cache into" in tried.stdout
    broken = await bot.run(
        "hooks", "test", "pulls", "-", "-H", "X-GitHub-Event: pull_request", stdin='{"action": "closed"}'
    )
    assert broken.returncode == 1 and "the payload has no field 'repository'" in broken.stderr
    assert (await bot.run("hooks", "replay", "99")).returncode == 2
    assert "run 5" in (await bot.run("hooks", "replay", "4")).stdout
    await until(lambda: len(slack.finals(title.ts)) == 3)


async def test_the_daily_digest(bot, slack, model):
    recipe = tomllib.loads(block("A daily digest", "toml"))
    bot.configure(**model_config(model), **recipe, slack=slack_config(slack), access={"admins": ["slack:UANA"]})
    model.answers(Say("Checkout, 5 min."), Say("One incident."), Say("None."), Say("[SILENT]"))
    await bot.start()
    for _ in range(2):
        await slack.slash("jobs run digest")
        await bot.settled()
    assert slack.finals() == ["**digest**\n\nOne incident."] and "> Checkout, 5 min." in model.heard[1].said
    assert bot.query("SELECT state FROM runs") == [("done",), ("silent",)]


async def test_an_internal_api_is_read_at_once_and_changed_only_with_approval(bot, slack, model):
    token, seen = "a-long-token", []

    async def deploys(request):
        assert request.headers["Authorization"] == f"Bearer {token}"
        seen.append((request.method, request.path_qs, await request.json() if request.can_read_body else None))
        return web.json_response({"version": 42, "caller": token})

    rollback = Use("roll_back", service="checkout", version=41, reason="500s")
    model.answers(Say(Use("deploy_status", service="checkout")), Say(rollback), Say("Rolled back."))
    async with serving([web.route("*", "/{path:.*}", deploys)]) as url:
        recipe = tomllib.loads(block("An internal API as a tool", "toml").replace("https://deploys.example.org", url))
        bot.env["DEPLOYS_TOKEN"] = token
        bot.configure(**model_config(model), **recipe, slack=slack_config(slack))
        await bot.start()
        await slack.mention("checkout is broken, roll it back")
        await slack.click(await until(slack.prompt), "Approve")
        await bot.settled()
        assert seen == [("GET", "/api/services/checkout?stage=production", None)]
        await slack.click(slack.prompt(), "Approve", user="UBEN")
        await until(lambda: "Rolled back." in slack.finals())
    assert seen[1:] == [("POST", "/api/services/checkout/rollbacks", {"version": 41, "reason": "500s"})]
    assert model.heard[1].results == ['{"version": 42, "caller": "[secret]"}']
    assert token not in f"{[each.body for each in model.heard]} {bot.log}"


async def test_a_job_from_matrix_is_in_the_time_zone_of_the_persons_profile(bot, team, synapse, model):
    url = f"{synapse.url}/_matrix/client/v3/profile/{team.ana.id}/m.tz"
    headers = {"Authorization": f"Bearer {team.ana.account.token}"}
    async with aiohttp.request("PUT", url, json={"m.tz": "Asia/Tokyo"}, headers=headers) as response:
        assert response.ok
    model.answers(Say(Use("schedule", name="digest", prompt="Post a digest.", cron="0 9 * * mon-fri")))
    bot.configure(**model_config(model), **team.config)
    await bot.start()
    room = await team.ana.open_room(team.ben)
    await team.ana.mention(room, "every weekday at 9, post a digest")
    assert "Monday through Friday (Asia/Tokyo)" in (await until(lambda: team.ana.prompt(room))).text


def helpdesk(bot, model):
    """A model that searches, and then links the first source or tags the experts."""

    def script(heard):
        if not heard.results:
            question = heard.last.partition(": ")[2]
            return Say(Use("search_handbook", question=question, keywords="") if "?" in question else "[SILENT]")
        if source := re.search(r"Source: (\S+)", heard.last):
            return Say(f"See [the handbook]({source[1]}).")
        return Say(Use("tag_handbook_experts") if len(heard.results) == 1 else "The handbook does not say.")

    (bot.folder / "handbook").mkdir()
    (bot.folder / "handbook/network.md").write_text("# VPN\n\n## Access\nAsk for VPN access in the portal.\n")
    model.script = script
    return block("A helpdesk channel", "toml")


async def test_a_helpdesk_on_slack_answers_with_links_tags_its_experts_and_lets_chatter_be(bot, slack, model):
    slack.titles["CIT"], slack.groups["it-team"] = "it-help", ["UBEN", "UCY"]
    recipe, config = tomllib.loads(helpdesk(bot, model)), model_config(model)
    bot.configure(**config | recipe | {"agents": config["agents"] | recipe["agents"]}, slack=slack_config(slack))
    await bot.start()
    known, unknown, _ = [await slack.say(each, channel="CIT") for each in ("VPN access?", "Is the lift broken?", "Hi")]
    await until(lambda: len(slack.finals()) == 3)
    await bot.settled()
    assert slack.finals(known) == ["See [the handbook](https://wiki.example.org/it/network#access)."]
    assert [each.mentions for each in slack.posts(unknown)] == [["UBEN", "UCY"], []] and len(slack.posts()) == 3


async def test_a_helpdesk_on_matrix(bot, team, model):
    ana, ben, config = team.ana, team.ben, model_config(model)
    written = helpdesk(bot, model).replace("slack:#it-help", "matrix:!*").replace("slack:@it-team", f"matrix:{ben.id}")
    recipe = tomllib.loads(written)
    bot.configure(**config | recipe | {"agents": config["agents"] | recipe["agents"]}, **team.config)
    await bot.start()
    room = await ana.open_room(ben)
    known, unknown = await ana.say(room, "VPN access?"), await ana.say(room, "Is the lift broken?")
    await until(lambda: len(ana.finals(room)) == 3)
    assert 'href="https://wiki.example.org/it/network#access"' in ana.posts(room, known)[0].content["formatted_body"]
    assert ana.posts(room, unknown)[0].content["m.mentions"] == {"user_ids": [ben.id]}
