"""The model asks: a question, or for its plan to be approved."""

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

QUESTION = Use("ask_user", question="Which **cluster**?", choices=["eu_west", "1", "x" * 100])


@pytest.mark.parametrize(
    ("how", "answer"),
    [
        ("click eu_west", "eu_west"),
        ("click 1", "1"),
        ("3.", "x" * 100),
        ("yes", "yes"),
        ("neither, use us", "neither, use us"),
    ],
)
async def test_a_question_takes_a_click_a_number_or_free_text_from_whoever_was_asked(start, slack, model, how, answer):
    model.answers(Say(QUESTION), Say("Done."))
    app = await start()
    thread = await slack.mention("deploy")
    question = await until(slack.prompt)
    assert question.text.startswith("Which **cluster**?\n\n1. eu\\_west\n2. 1") and question.mentions == ["UANA"]
    await slack.click(question, "eu_west", user="UBEN")
    await slack.say("2", user="UBEN", thread=thread)
    await slack.say("<@UBEN> which do you think?", thread=thread)
    await app.idle()
    assert slack.whispered("UBEN") == ["That question is for Ana."] and len(model.heard) == 1

    await (slack.click(question, how[6:]) if how.startswith("click") else slack.say(how, thread=thread))
    await app.idle()
    assert slack.finals()[-1] == "Done." and not question.buttons
    if how == answer:
        assert (model.heard[-1].results, question.footer) == (["Ana answers in the next message."], "Ana answered.")
        assert model.heard[-1].last.endswith(f"Ana: {answer}")
    else:
        assert model.heard[-1].results == [question.footer] == [f"Ana answered: {answer}"]


async def test_an_unanswered_question_is_recalled_and_then_the_turn_goes_on(start, slack, model):
    model.answers(Say(Use("ask_user", question="Why?")), Say("Never mind."))
    await start(**model_config(model, question_timeout="3s"))
    await slack.mention("deploy")
    await until(lambda: "Never mind." in slack.finals())
    assert (
        slack.finals()[1].startswith("My question is still open")
        and model.heard[-1].last == "It timed out with no answer."
    )


@pytest.mark.parametrize("then", ["2", "no! wait", "!stop"])
async def test_a_write_that_was_asked_for_along_with_a_question_is_never_run(start, slack, model, bot, then):
    model.answers(Say(QUESTION, Use("ledger__append", entry="x")), Say("Fine."))
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    thread = await slack.mention("deploy")
    question = await until(slack.prompt)
    await slack.say(then, thread=thread)
    await app.idle()
    assert not (question.buttons or bot.entries)


async def test_an_answer_may_be_a_file_and_may_be_edited_and_deleted_like_any_message(start, slack, model):
    model.answers(Say(QUESTION), Say(QUESTION), Say("Done."))
    app = await start()
    thread = await slack.mention("deploy")
    await slack.say("hm", user="UBEN", thread=thread)
    await until(slack.prompt)
    secret = await slack.say("hunter2", thread=thread, files=[slack.file("a.log", b"in the log")])
    await app.idle()
    assert "in the log" in model.heard[-1].last
    choice = await slack.say("3", thread=thread)
    await app.idle()
    turns = len(model.heard)
    await slack.edit(choice, "<@UBOT> 2")
    await slack.delete(secret)
    await slack.mention("go on", thread=thread)
    await app.idle()
    assert len(model.heard) == turns + 1 and "hunter2" not in str([model.heard[-1].body, slack.finals()])


async def test_in_plan_mode_nothing_is_written_until_the_plan_is_approved(start, slack, model, bot, database_url):
    write = Use("ledger__append", entry="x")
    plans = [Say(Use("submit_plan", plan=f"{name} <!channel>")) for name in ("Plan A", "Plan B")]
    model.answers(Say(write), *plans, Say(write), Say("Done."))
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}], database=database_url)
    await slack.mention("!plan tidy the ledger")
    await slack.click(await until(slack.prompt), "Deny", typed="too risky")
    await app.idle()
    assert model.heard[1].last == "Not run: only read-only tools run until a person approves the plan."
    assert model.heard[2].last == "Denied by Ana: too risky" and not bot.entries

    plan = slack.prompt()
    assert plan.text.endswith("Plan B &lt;!channel>") and list(plan.buttons) == ["Approve", "Deny"]
    await slack.click(plan, "Approve", user="UBEN")
    await slack.click(plan, "Approve")
    await app.idle()
    assert bot.entries == ["x"] and plan.footer == "Approved by Ana."
    offered = [("ledger__append" in heard.tools, "submit_plan" in heard.tools) for heard in model.heard]
    assert offered == [(False, True)] * 3 + [(True, False)] * 2


async def test_plan_mode_withdraws_an_open_write_and_can_be_turned_off(start, slack, model, bot):
    model.answers(Say(Use("ledger__append", entry="x")), Say("Fine."))
    app = await start(mcp=bot.ledger)
    thread = await slack.mention("write")
    prompt = await until(slack.prompt)
    for text in ("!plan", "!plan off", "again"):
        await slack.say(text, thread=thread)
        await app.idle()
    assert prompt.footer.startswith("Withdrawn: only read-only") and "ledger__append" in model.heard[-1].tools


async def test_only_whoever_could_approve_the_plan_can_end_plan_mode_in_mid_turn(start, slack, model):
    model.answers(Say(Use("submit_plan", plan="Tidy.")), Say("Fine."))
    app = await start()
    thread = await slack.mention("!plan tidy")
    plan = await until(slack.prompt)
    await slack.say("!plan off", user="UBEN", thread=thread)
    await app.idle()
    assert plan.buttons and "only whoever asked me" in slack.whispered("UBEN")[0]
    await slack.say("!plan off", thread=thread)
    await app.idle()
    assert plan.footer == "Withdrawn: Ana ended plan mode." and "submit_plan" not in model.heard[-1].tools


@pytest.mark.parametrize("again", ["!retry", "!plan something else"])
async def test_an_approved_plan_covers_neither_a_retry_nor_anothers_request_for_a_plan(start, slack, model, again):
    model.answers(Say(Use("submit_plan", plan="Tidy.")), Say("Fine."))
    app = await start()
    thread = await slack.mention("!plan")
    await slack.say("tidy", thread=thread)
    plan = await until(slack.prompt)
    if again != "!retry":
        await slack.say(again, user="UBEN", thread=thread)
    await slack.click(plan, "Approve")
    await app.idle()
    if again == "!retry":
        await slack.say(again, thread=thread)
        await app.idle()
    assert len(model.heard) > 1 and "submit_plan" in model.heard[-1].tools
