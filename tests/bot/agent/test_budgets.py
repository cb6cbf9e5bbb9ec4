"""What calls cost, whom that counts against, and what happens when a budget runs out."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agent.llm.base import UsageTracker
from agent.permissions.budgets import Budget, BudgetService
from storage.queries import usage
from storage.records import BillingScope, ModelUsage
from tests.support.fakes.model import Say, Use, both_apis, refusal
from tests.support.real.bot import model_config
from tests.support.turn_rig import ANA, ANA_ON_MATRIX, DIRECTORY
from tests.support.waiting import until

COSTLY = Say("Done.", usage=(400, 100, 50))


def priced(model):
    config = model_config(model)
    config["upstreams"]["main"]["models"] = {
        "scripted": {"prices": {"input": 1000, "cached_input": 100, "output": 2000}}
    }
    return config


async def usage_rows(app):
    return [(payer, call) for _, payer, call in await app.db.read(usage.page, 0, 0, 100)]


async def ask(app, slack, **options):
    thread = await slack.mention("go", **options)
    await app.idle()
    return slack.finals(thread)


@both_apis
async def test_every_call_has_a_row_however_it_ends_and_usage_sums_them(start, slack, model, database_url):
    model.answers(refusal("Busy.", 503, {"Retry-After": "0"}), COSTLY, Say("Half", asyncio.Event()))
    app = await start(**priced(model), database=database_url)
    await ask(app, slack)
    await slack.slash("usage")
    thread = await slack.mention("again", user="UBEN", channel="COPS")
    await until(lambda: slack.posts(thread))
    await slack.say("!stop", channel="COPS", thread=thread)
    await app.idle()
    (_, failed), (payer, done), (other, stopped) = await usage_rows(app)
    assert (payer.person, payer.place, other.person, other.place) == (
        "slack:UANA",
        "slack:C1",
        "slack:UBEN",
        "slack:COPS",
    )
    assert (done.purpose, done.input_tokens, done.cached_tokens, done.output_tokens) == ("turn", 400, 100, 50)
    assert done.usd == pytest.approx(0.41) and done.seconds > 0
    assert (failed.outcome, failed.input_tokens, stopped.outcome, stopped.estimated) == ("failed", 0, "cancelled", True)
    [told] = slack.whispered("UANA")
    assert (
        "- **You, today and this month:** 450 tokens (100 cached) in 2 calls, $0.41" in told and "Everyone" not in told
    )


@pytest.mark.parametrize(
    ("budget", "title", "free"),
    [
        ({"per": "user", "tokens_per_day": 1000}, "Ana's daily budget of 1,000 tokens", [True, False]),
        ({"per": "place", "usd_per_day": 1}, "This place's daily budget of $1.00", [False, True]),
        ({"per": "all", "usd_per_month": 1, "name": "AI"}, "The team's monthly budget “AI” of $1.00", [False, False]),
    ],
    ids=["user", "place", "all"],
)
async def test_a_budget_warns_once_at_80_percent_and_then_refuses(
    start, slack, model, database_url, budget, title, free
):
    model.answers(COSTLY)
    app = await start(**priced(model), budgets=[budget], database=database_url)
    first, second, third, [refused] = [await ask(app, slack) for _ in range(4)]
    assert first == third == ["Done."] and second[1].startswith(f"{title} is ") and "% used. It resets on" in second[1]
    assert refused.startswith(f"⚠️ {title} is used up. It resets on ") and len(model.heard) == 3
    assert [await ask(app, slack, **other) == ["Done."] for other in ({"user": "UBEN"}, {"channel": "COPS"})] == free


async def test_a_budget_can_end_a_turn_between_two_calls(start, slack, model):
    model.answers(Say(Use("current_time"), usage=(2000, 0, 10)))
    app = await start(budgets=[{"per": "user", "tokens_per_day": 1000}])
    assert "is used up" in (await ask(app, slack))[0] and len(model.heard) == 1


async def test_a_cheaper_model_takes_over_and_the_thread_is_told_once(start, slack, model):
    model.answers(COSTLY)
    app = await start(budgets=[{"per": "user", "tokens_per_day": 400, "cheaper_model": "main/cheap"}])
    first, second = await ask(app, slack), await ask(app, slack)
    assert "is used up, so I go on with main/cheap." in first[1] and second == ["Done."]
    assert [heard.body["model"] for heard in model.heard] == ["scripted", "cheap"] and slack.posts()[
        -1
    ].footer == "cheap"


async def test_subagents_workflows_and_jobs_count_toward_their_owner(start, slack, model):
    model.script = lambda h: Say(Use("spawn", task="dig"), Use("await")) if h.last == "Ana: go" else COSTLY
    job = {"every": "1d", "prompt": "Report.", "deliver_to": "slack:COPS"}
    jobs = {"owned": job | {"owner": "slack:UANA"}, "ours": job}
    app = await start(jobs=jobs, workflows={"w": {"steps": ["Do."]}}, access={"admins": ["slack:UBOSS"]})
    await ask(app, slack)
    for text, user in (("!workflow run w", "UANA"), ("!jobs run owned", "UBOSS"), ("!jobs run ours", "UBOSS")):
        await slack.say(text, user=user)
        await app.idle()
    ana = [("slack:UANA", purpose) for purpose in ("turn", "subagent", "turn", "step", "job")]
    assert [(payer.person, call.purpose) for payer, call in await usage_rows(app)] == [*ana, ("job:ours", "job")]


async def test_days_and_months_begin_in_the_configs_zone_and_linked_identities_share_a_budget(db):
    berlin = ZoneInfo("Europe/Berlin")
    budgets = BudgetService(DIRECTORY, [Budget(per="user", tokens_per_day=100, tokens_per_month=250)], berlin)

    async def spend_and_look(moment):
        now = datetime.fromisoformat(moment).replace(tzinfo=berlin).timestamp()
        before = await db.read(budgets.exhausted_budget, ANA_ON_MATRIX, (), now)
        tab = UsageTracker(
            BillingScope(DIRECTORY.person_key(ANA), "", "s"),
            records=[ModelUsage(now, "turn", "main", "m", "done", 1, 100)],
        )
        await db.write(budgets.record_usage, tab, now)
        return before and f"{before.key} {before.resets:%m-%d %H:%M%z}"

    moments = ["2027-03-27T23:58", "2027-03-27T23:59", "2027-03-28T00:01", "2027-03-29T12:00", "2027-04-01T00:00"]
    expected = [None, "tokens_per_day 03-28 00:00+0100", None, "tokens_per_month 04-01 00:00+0200", None]
    assert [await spend_and_look(moment) for moment in moments] == expected


async def test_no_digest_is_made_once_a_budget_is_used_up(start, slack, model):
    model.answers(Say(Use("read_attachment", name="message-1", question="Who?"), usage=(2000, 0, 10)))
    await ask(await start(budgets=[{"per": "user", "tokens_per_day": 1000}]), slack)
    assert len(model.heard) == 1
