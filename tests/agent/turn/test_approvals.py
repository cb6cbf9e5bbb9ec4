"""Approvals: who may decide a prompt, what an approval covers, and that the call runs only once."""

import asyncio

import pytest

from agent.permissions.approvals.decisions import DecisionChoice
from storage.queries import prompts
from storage.records import InputMode, PostKind
from tests.support.fakes.model import Say, Use
from tests.support.turn_rig import ANA, ANA_ON_MATRIX, BEN, BOSS, CY
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def pays_whoever_is_named(model):
    def script(heard):
        if heard.messages[-1]["role"] == "tool" or ": pay" not in heard.last:
            return Say(f"Heard: {heard.last}")
        return Say(*(Use("pay", to=name) for name in heard.last.rpartition(": pay")[2].split()))

    model.script = script


async def prompt_for(rig, text="pay x", **options):
    await rig.say(text, **options)
    [prompt] = await rig.prompts()
    return prompt


async def test_approving_once_runs_that_call_and_the_next_asks_again(rig):
    await rig.start()
    prompt = await prompt_for(rig)
    assert rig.paid == []
    assert await rig.decide(prompt) is None
    assert await rig.replies() == ["Heard: paid x"]
    assert (await prompt_for(rig)).id != prompt.id
    assert rig.paid == ["x"]


async def test_a_denial_reaches_the_model_with_its_reason(rig):
    await rig.start()
    await rig.decide(await prompt_for(rig), BOSS, DecisionChoice.DENY, "not before Monday")
    assert await rig.replies() == ["Heard: Not run. Denied by Boss: not before Monday"]
    assert (await rig.outcomes(), rig.paid) == (["Denied by Boss: not before Monday"], [])


async def test_a_bystander_changes_nothing(rig):
    await rig.start()
    prompt = await prompt_for(rig)
    for choice in DecisionChoice:
        refusal = await rig.decide(prompt, BEN, choice)
        assert (
            refusal.private and ("is for Ana" if choice is DecisionChoice.ANSWER else "Ana or an admin") in refusal.text
        )
    assert (await rig.prompts(), rig.paid) == ([prompt], [])


async def test_two_approvers_at_once_run_the_tool_once(rig):
    await rig.start()
    prompt = await prompt_for(rig)
    refusals = await asyncio.gather(rig.decide(prompt, ANA), rig.decide(prompt, BOSS))
    await rig.settled()
    assert rig.paid == ["x"]
    assert ["already closed" in refusal.text for refusal in refusals if refusal] == [True]


async def test_silence_denies_even_across_a_restart(rig):
    await rig.start({"action": "ask", "timeout": "0.5s"})
    await rig.say("pay x")
    await rig.deliver(*await until(lambda: rig.db.read(prompts.all_open)))
    await rig.start()
    assert await until(rig.replies) == ["Heard: Not run. Denied: it timed out with no decision."]
    assert rig.paid == []


async def test_an_approval_after_the_deadline_is_too_late(rig):
    await rig.start()
    prompt = await prompt_for(rig)
    await rig.deliver(prompt)
    assert "timed out" in (await rig.decide(prompt, now=prompt.deadline)).text
    await rig.ask("never mind")
    assert rig.paid == []


async def test_for_this_session_covers_one_person_session_rule_and_arguments(rig):
    await rig.start()
    await rig.say("pay x x")
    first, _ = await rig.prompts()
    await rig.decide(first, choice=DecisionChoice.SESSION)
    await rig.settled()
    await rig.ask("pay x")
    assert rig.paid == ["x", "x", "x"]
    assert await rig.outcomes() == ["Approved by Ana for this session.", "Withdrawn: the call is allowed now."]

    await rig.decide(await prompt_for(rig, "pay y"), choice=DecisionChoice.DENY)
    await rig.settled()
    await rig.decide(await prompt_for(rig, by=BEN), BEN, DecisionChoice.DENY)
    await rig.settled()
    await rig.start({"tools": ["pay"], "action": "ask"})
    await prompt_for(rig)
    await rig.start()
    await rig.new_session()
    await prompt_for(rig)
    assert rig.paid == ["x", "x", "x"]


async def test_named_approvers_a_quorum_and_no_self_approval(rig):
    await rig.start({"action": "ask", "approvers": ["role:oncall"], "quorum": 2, "self_approve": False})
    prompt = await prompt_for(rig)
    assert not prompt.grantable
    for person in (ANA, ANA_ON_MATRIX, BOSS):
        assert (await rig.decide(prompt, person)).private
    assert "only be approved once" in (await rig.decide(prompt, BEN, DecisionChoice.SESSION)).text
    await rig.decide(prompt, BEN)
    assert "already counted" in (await rig.decide(prompt, BEN)).text
    assert (await rig.outcomes())[0].startswith("Approved by Ben; 1 more needed.")
    assert rig.paid == []

    await rig.decide(prompt, CY)
    assert (await rig.outcomes(), rig.paid) == (["Approved by Ben and Cy."], ["x"])


async def test_whoever_steered_can_not_approve_where_the_requester_can_not(rig):
    await rig.start()
    await rig.crash()
    await rig.say("hello")
    await rig.say("pay x", by=BEN)
    await rig.start({"action": "ask", "approvers": ["role:oncall"], "self_approve": False})
    [prompt] = await rig.prompts()
    assert (await rig.decide(prompt, BEN)).private
    assert await rig.decide(prompt, CY) is None


async def test_a_steered_turn_has_only_the_rights_of_all_its_authors(rig, model):
    steered = asyncio.Event()
    model.answers(Say(steered, Use("look", at="a")), Say(Use("pay", to="x")), Say("Done."))
    await rig.start({"tools": ["pay"], "users": [BEN.id], "action": "deny"}, {"action": "allow"})
    await rig.say("look around")
    await until(lambda: model.streaming)
    await rig.say("and pay x", by=BEN)
    steered.set()
    await rig.settled()
    assert (model.heard[-1].last, rig.paid) == ("Not run: the rules do not allow Ben this call.", [])
    assert ["pay" in heard.tools for heard in model.heard] == [True, False, False]


@pytest.mark.parametrize("mode", [InputMode.PLAIN, InputMode.NOW])
async def test_the_requesters_steer_withdraws_the_prompt_and_anothers_waits(rig, model, mode):
    await rig.start()
    prompt = await prompt_for(rig)
    await rig.ask("hurry up", by=BEN, mode=mode)
    assert await rig.prompts() == [prompt]
    await rig.decide(prompt)
    await rig.settled()
    assert (rig.paid, model.heard[-1].last) == (["x"], "Ben: hurry up")

    prompt = await prompt_for(rig, "pay y")
    await rig.ask("no, wait", mode=mode)
    assert (await rig.outcomes())[-1] == "Withdrawn: Ana sent a new message."
    assert "already closed" in (await rig.decide(prompt)).text
    assert (rig.paid, model.heard[-1].last) == (["x"], "Ana: no, wait")


async def test_stop_withdraws_the_prompt(rig):
    await rig.start()
    await prompt_for(rig)
    await rig.stop(by=BEN)
    assert await rig.outcomes() == ["Withdrawn: Ben stopped the turn."]
    assert await rig.replies() == ["Stopped by Ben."]


async def test_an_approval_does_not_outlive_its_rule(rig):
    await rig.start()
    prompt = await prompt_for(rig)
    await rig.start({"action": "ask", "approvers": [BOSS.id]})
    await rig.decide(prompt)
    [stricter] = await rig.prompts()
    assert stricter.terms[0].approvers == (BOSS.id,)

    await rig.start({"action": "deny"})
    await rig.decide(stricter, BOSS)
    assert (await rig.replies(), rig.paid) == (["Heard: Not run: the rules do not allow Ana this call."], [])


async def test_a_prompt_shows_every_character_that_will_run(rig, model):
    model.answers(Say(Use("pay", to="ab\u202ecd\n```\n" + "z" * 10_000)))
    await rig.start()
    await prompt_for(rig)
    [shown] = await rig.posts(PostKind.PROMPT)
    assert '```json\n{\n  "to": "ab\\u202ecd\\n```\\n' + "z" * 10_000 + '"\n}\n```\n' in shown.text


@pytest.mark.parametrize("to", ["Ben", "b" * 48, "b" * 49, "Ben, sum = 5", "5", "true", "Ben\n", "B\u0435n", ""])
async def test_only_a_plain_word_is_not_shown_again_as_json(rig, model, to):
    model.answers(Say(Use("pay", to=to)))
    await rig.start()
    await prompt_for(rig)
    [shown] = await rig.posts(PostKind.PROMPT)
    plain = to in ("Ben", "b" * 48)
    assert ("```json" in shown.text) != plain and (f"`to = {to}`" in shown.text or not plain)
