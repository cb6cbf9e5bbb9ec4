"""Features two at a time, on both databases."""

import asyncio
import re

import pytest
from aiohttp import web

from tests.support.fakes.model import Say, Use, refusal
from tests.support.real.bot import model_config
from tests.support.waiting import until

FILLER = " ".join(f"w{number}" for number in range(300))
PAY = Use("pay", whom="Ben")
ALLOW = [{"tools": ["pay"], "action": "allow"}]


@pytest.fixture
def config(site, slack, database_url):
    slack.tiers.seconds_to_wait = lambda *_: 0
    return lambda **sections: site.config(database=database_url, **sections)


async def click(site, message, label="Approve", **options):
    await site.slack.click(message, label, **options)
    await site.app.idle()


async def handled(site):
    async def is_empty():
        return not await site.rows("SELECT 1 FROM inbox WHERE payload IS NOT NULL")

    await until(is_empty)


async def assert_at_rest(site):
    assert not any(post.buttons or post.draft for post in site.slack.posts())
    assert not await site.rows("SELECT id FROM prompts WHERE state = 'open'")
    assert not await site.rows("SELECT id FROM turns WHERE ended_at IS NULL")


def checklist(slack):
    return "".join(re.findall("^- (.)", slack.posts()[0].text, re.MULTILINE))


@pytest.mark.parametrize("message", ["and be brief", "!now and be brief", "!stop"])
async def test_a_message_while_a_turn_waits_for_its_summary(site, config, slack, model, message):
    summarising, go_on, full = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def script(heard):
        if heard.is_task:
            summarising.set()
            return Say(go_on, "SUMMARY " + " ".join(dict.fromkeys(re.findall(r"fact\d+", heard.said))))
        if full.is_set() and heard.size > 5000:
            return refusal("context_length_exceeded")
        return Say("Briefly." if "be brief" in heard.said else "Noted.")

    model.script = script
    async with site.serving(config(**model_config(model, tools=["current_time"]))) as app:
        for number in range(4):
            await site.say(f"fact{number} {FILLER}", channel="DUANA")
        full.set()
        await slack.say("sum it up", channel="DUANA")
        await summarising.wait()
        await slack.say(message, channel="DUANA")
        await handled(site)
        if message != "!stop":
            go_on.set()
        await app.idle()
        if message == "!stop":
            assert slack.finals()[4:] == ["Stopped by Ana."]
            go_on.set()
            await site.say("and be brief", channel="DUANA")
        said = next(heard for heard in reversed(model.heard) if not heard.is_task).said
        assert slack.finals()[-1] == "Briefly." and slack.finals().count("Briefly.") == 1
        assert said.count("be brief") == said.count("sum it up") == said.count("SUMMARY") == 1
        assert all(f"fact{number}" in said for number in range(4))
        await assert_at_rest(site)


async def test_a_request_while_a_summary_is_written_in_the_background_is_not_lost_under_it(site, config, slack, model):
    summarising, go_on = asyncio.Event(), asyncio.Event()

    def script(heard):
        if heard.is_task:
            summarising.set()
        return Say(go_on, "SUMMARY") if heard.is_task else Say("Noted.")

    model.script = script
    async with site.serving(config()) as app:
        for number in range(3):
            await site.say(f"fact{number}", channel="DUANA")
        await slack.say("!compact", channel="DUANA")
        await summarising.wait()
        await slack.say("fact3", channel="DUANA")
        await until(lambda: slack.finals().count("Noted.") == 4)
        go_on.set()
        await app.idle()
        await site.say("so?", channel="DUANA")
        assert re.findall(r"SUMMARY|fact\d", model.heard[-1].said) == ["SUMMARY", "fact2", "fact3"]


@pytest.mark.parametrize("who_asks", ["the turn", "a subagent", "a step"])
async def test_stop_during_a_prompt_closes_every_copy_and_a_late_click_runs_nothing(
    site, config, slack, model, who_asks
):
    def script(heard):
        if "hello" in heard.last:
            return Say("Hello.")
        if "delegate" in heard.said:
            return Say(Use("spawn", task="Settle up."), Use("await"))
        return Say(PAY)

    model.script, slack.members["C1"] = script, ["UANA", "UBEN", "UBOT"]
    rules = [{"tools": ["pay"], "action": "ask", "approvers": ["slack:UBEN", "slack:UBOSS"], "quorum": 2}]
    async with site.serving(config(rules=rules, workflows={"bill": {"steps": ["Settle up."]}})):
        request = {"the turn": "settle up", "a subagent": "delegate", "a step": "!workflow run bill"}[who_asks]
        thread = await site.say(request)
        prompt, [copy] = slack.prompt(thread), await until(lambda: slack.dms("UBOSS"))
        buttons = copy.buttons
        await click(site, prompt, user="UBEN")
        await site.say("!stop", thread=thread)
        assert prompt.footer.startswith("Withdrawn") and copy.footer.startswith("Withdrawn")
        await click(site, copy, user="UBOSS", buttons=buttons)
        await site.say("hello", thread=thread)
        assert not site.paid and slack.finals(thread)[-1] == "Hello."
        await assert_at_rest(site)


async def test_a_budget_that_runs_out_in_a_workflow_ends_it_there_and_a_resume_repeats_nothing(
    site, config, slack, model
):
    workflows = {"bill": {"steps": ["Pay.", "Pay again.", "Report."], "retries": 2, "backoff": 0.01}}
    sections = {"rules": ALLOW, "workflows": workflows}
    model.answers(
        Say(PAY, usage=(100, 0, 10)),
        Say("Paid Ben.", usage=(100, 0, 10)),
        Say(Use("pay", whom="Cy"), usage=(1000, 0, 10)),
        Say("Paid Cy."),
        Say("The report."),
    )
    async with site.serving(config(**sections, budgets=[{"per": "user", "tokens_per_day": 1000}])) as app:
        thread = await site.say("!workflow run bill")
        assert (checklist(slack), site.paid, len(model.heard)) == ("✓✗○", ["Ben", "Cy"], 3)
        [told] = slack.finals(thread)[1:]
        assert "daily budget" in told and "!workflow resume" in slack.posts()[0].text

        await app.reload(config(**sections))
        await site.say("!workflow resume", thread=thread)
        assert (checklist(slack), site.paid, slack.finals(thread)[-1]) == ("✓✓✓", ["Ben", "Cy"], "The report.")
        assert model.heard[3].results == ["paid"]
        await assert_at_rest(site)


@pytest.mark.parametrize("first_end", [Say("Paid."), web.Response(status=400)], ids=["answered", "failed"])
@pytest.mark.parametrize(("label", "times"), [("Approve", 2), ("Deny", 1)])
async def test_a_retry_after_an_effect_asks_first_even_across_a_restart(
    site, config, slack, model, first_end, label, times
):
    model.answers(Say(PAY), first_end if isinstance(first_end, Say) else refusal("No."), Say(PAY), Say("Done."))
    async with site.serving(config(rules=ALLOW)):
        thread = await site.say("settle up")
    async with site.serving(config(rules=ALLOW)):
        await site.say("!retry", thread=thread)
        assert site.paid == ["Ben"] and "For this session" not in slack.prompt().buttons
        await click(site, slack.prompt(), label)
        assert site.paid == ["Ben"] * times and slack.finals(thread)[-1] == "Done."
        await assert_at_rest(site)


async def test_a_subagents_prompt_outlives_a_restart_and_still_refuses_a_bystander(site, config, slack, model):
    def script(heard):
        if "delegate" in heard.said:
            reports = heard.said.count("Ben is paid.")
            return Say(f"Reports: {reports}.") if heard.results else Say(Use("spawn", task="Settle up."), Use("await"))
        return Say("Ben is paid.") if heard.results else Say(PAY)

    model.script = script
    async with site.serving(config()):
        thread = await site.say("delegate")
        prompt, before = slack.prompt(thread), len(slack.posts())
    async with site.serving(config()):
        await click(site, prompt, user="UBEN")
        assert slack.whispered("UBEN") and prompt.buttons and not site.paid and len(slack.posts()) == before
        await click(site, prompt)
        assert (site.paid, prompt.footer, len(model.heard)) == (["Ben"], "Approved by Ana.", 4)
        assert slack.finals(thread)[-1] == "Reports: 1."
        await assert_at_rest(site)


@pytest.mark.parametrize("how", ["reload", "restart"])
@pytest.mark.parametrize("gone_from", ["the agent", "the config"])
async def test_a_tool_that_is_removed_under_its_prompt_never_runs(site, config, slack, model, bot, how, gone_from):
    book = bot.folder / "ledger.txt"
    tools = {"book": {"description": "Books it.", "command": ["touch", str(book)]}}
    after = config() if gone_from == "the config" else config(tools=tools, **model_config(model, tools=["pay"]))
    model.answers(Say(Use("book")), Say("I can't book it any more."))

    async def check():
        await site.app.idle()
        assert prompt.footer.startswith("Withdrawn") and model.heard[1].results[0].startswith("Not run")
        await click(site, prompt, buttons=buttons)
        assert slack.finals(thread)[-1] == "I can't book it any more." and not book.exists()
        await assert_at_rest(site)

    async with site.serving(config(tools=tools)) as app:
        thread = await site.say("book it")
        prompt = slack.prompt(thread)
        buttons = prompt.buttons
        if how == "reload":
            await app.reload(after)
            await check()
    if how == "restart":
        async with site.serving(after):
            await slack.click(prompt, "Approve")
            await site.app.idle()
            assert slack.finals(thread)[-1] == "I can't book it any more." and not book.exists()
            await assert_at_rest(site)
