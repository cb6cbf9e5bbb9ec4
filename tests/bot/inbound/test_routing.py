"""The pure decisions on a chat message: what to look up for it, and what to do with it."""

from dataclasses import replace

import pytest

from agent.permissions.directory import AccessSettings, UserDirectory
from bot.commands.approvals import is_approval
from bot.config.place_settings import PlaceSettings
from bot.inbound import routing
from bot.runtime.command_registry import Command, EventIntent, ParsedCommand
from bot.runtime.message_context import EventDetails
from channels.base import Decision, Inbound
from storage.records import ANYONE, Person, PromptKind, ThreadBinding, UserPrompt

ANA = Person("slack:UANA", "Ana")
GUEST = Person("slack:UGUEST", "Gus", guest=True)
DIRECTORY = UserDirectory(AccessSettings(places=("slack:C1",)), {}, {})
ALONE = ThreadBinding("session", ANA.id)
SHARED = ThreadBinding("session", None)
APPROVAL = UserPrompt(
    id="abcde1",
    session_id="session",
    call_id=1,
    tool="shell",
    authors=(ANA,),
    terms=(),
    grantable=False,
    posts=(),
    deadline=0,
)
QUESTION = replace(APPROVAL, kind=PromptKind.QUESTION)


def message(text="hello", sender=ANA, **fields):
    return Inbound("C1", "root", "reply", sender.id, text, **fields)


def command(name, intent=EventIntent.OTHER):
    registered = Command(usage=name, summary="", position=0, run=print, intent=intent)
    return ParsedCommand(run=registered.run, command=registered)


def facts(event, sender=ANA, places=("slack:C1",), **fields):
    defaults = {
        "command": None,
        "place": PlaceSettings(),
        "binding": SHARED,
        "open_prompts": (),
        "is_silently_watched": False,
    }
    return routing.RoutingFacts(event=event, details=EventDetails(sender, places), **defaults | fields)


def route(event, **fields):
    return routing.route(facts(event, **fields), DIRECTORY)


@pytest.mark.parametrize(
    ("event", "fields", "expected"),
    [
        (message(mentioned=True), {}, routing.SubmitRequest),
        (message(), {"binding": ALONE}, routing.SubmitRequest),
        (message(), {"binding": ThreadBinding("session", ANYONE)}, routing.SubmitRequest),
        (message(people=("slack:UBEN",)), {"binding": ThreadBinding("session", ANYONE)}, routing.KeepAsContext),
        (message(), {"binding": ALONE, "place": PlaceSettings(respond="mention")}, routing.KeepAsContext),
        (message(), {}, routing.KeepAsContext),
        (message(mentioned=True, from_bot=True), {}, routing.KeepAsContext),
        (message(revision="2"), {}, routing.IgnoreMessage),
        (message("", mentioned=True), {"binding": None}, routing.ShowHelp),
        (message(mentioned=True, overtaken=True), {}, routing.AskToResend),
        (message(), {"binding": ALONE, "is_silently_watched": True}, routing.WatchMessage),
        (message(mentioned=True), {"is_silently_watched": True}, routing.SubmitRequest),
        (message(mentioned=True), {"places": ("slack:C2",)}, routing.RefuseAccess),
        (message(sender=GUEST, mentioned=True), {"sender": GUEST}, routing.RefuseAccess),
        (message("Yes!"), {"binding": ALONE, "open_prompts": [APPROVAL]}, routing.ExplainApproval),
        (message("Yes, but"), {"binding": ALONE, "open_prompts": [APPROVAL]}, routing.SubmitRequest),
    ],
)
def test_a_message_takes_its_route(event, fields, expected):
    assert type(route(event, **fields)) is expected


def test_whoever_was_asked_answers_with_no_mention_unless_they_turn_to_someone_else():
    answer = route(message(), open_prompts=[QUESTION])
    assert answer == routing.AnswerQuestion(QUESTION, otherwise=routing.KeepAsContext())
    assert route(message(people=("slack:UBEN",)), open_prompts=[QUESTION]) == routing.KeepAsContext()
    assert route(message(late=True), open_prompts=[QUESTION]) == routing.KeepAsContext()


@pytest.mark.parametrize(
    ("intent", "sender", "places", "runs"),
    [
        (EventIntent.OTHER, ANA, ("slack:C1",), True),
        (EventIntent.OTHER, ANA, (), False),
        (EventIntent.STOP, ANA, (), True),
        (EventIntent.STOP, GUEST, (), False),
        (EventIntent.APPROVE, GUEST, (), True),
    ],
)
def test_a_stop_works_in_any_place_and_a_decision_needs_no_access(intent, sender, places, runs):
    chosen = route(message(sender=sender), command=command("name", intent), sender=sender, places=places)
    assert type(chosen) is (routing.RunCommand if runs else routing.RefuseAccess)


def test_the_loop_guard_never_blocks_a_stop_or_a_mute():
    def counts(parsed):
        return routing.counts_towards_bot_loop(facts(message(), command=parsed), routing.RunCommand(parsed))

    assert counts(command("status"))
    assert not counts(command("mute"))
    assert not counts(command("stop", EventIntent.STOP))


@pytest.mark.parametrize(
    ("event", "binding", "is_admitted", "history_and_links"),
    [
        (message(mentioned=True), None, True, (True, True)),
        (message(mentioned=True), SHARED, True, (False, True)),
        (message(), ALONE, True, (False, True)),
        (message(), SHARED, True, (False, False)),
        (message(mentioned=True, revision="2"), SHARED, True, (False, False)),
        (message(mentioned=True), None, False, (False, False)),
    ],
)
def test_only_a_new_request_gets_the_costly_look_ups(event, binding, is_admitted, history_and_links):
    plan = routing.what_to_fetch(event, EventIntent.TEXT, binding, PlaceSettings(), is_admitted=is_admitted)
    assert (plan.thread_history, plan.links_and_audio) == history_and_links


def test_an_approval_is_recognised_without_a_running_bot():
    click = Decision("C1", "root", "click", ANA.id, "abcde1", "approve")
    approvals = [click, message("!approve abcde1"), message("approve abcde1 session", slash=True)]
    others = [replace(click, choice="deny"), message("!deny abcde1"), message("!aprove abcde1"), message("approve it")]
    assert all(map(is_approval, approvals))
    assert not any(map(is_approval, others))
