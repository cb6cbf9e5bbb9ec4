"""Decides whether a message is for the bot, and what is to be done with it. All functions here are pure.

`what_to_fetch` decides before the look-ups. `route` decides inside the event's transaction, because the thread's
session and its prompts can change while the look-ups run.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent.permissions.approvals import votes
from agent.permissions.directory import UserDirectory
from bot.config.place_settings import PlaceSettings
from bot.runtime.command_registry import EventIntent, ParsedCommand
from bot.runtime.message_context import EventDetails, is_top_level
from channels.base import ChannelEvent, Decision, Inbound, UndecryptableMessage
from storage.records import ANYONE, Person, PromptKind, ThreadBinding, UserPrompt

_PLAIN_YES = re.compile(r"(y|yes|yep|yeah|ok|okay|sure|approved?|go ahead|do it|lgtm|👍|✅)( please)?[.!\s]*", re.I)


def is_addressed(event: ChannelEvent, binding: ThreadBinding | None, place: PlaceSettings | None = None) -> bool:
    """Whether the event is a person's message to the bot.

    That is a mention, a DM, or a message in a thread that only its sender and the bot have written in. The last kind
    does not count in a `place` that requires a mention.
    """
    if not isinstance(event, Inbound) or event.from_bot:
        return False
    if event.mentioned or event.direct:
        return True
    if not binding or (place and place.respond == "mention"):
        return False
    return binding.sole == event.sender or (binding.sole == ANYONE and not event.people)


def is_request(event: ChannelEvent, intent: EventIntent, binding: ThreadBinding | None) -> bool:
    """Whether the event would start or steer a turn, and so is cancelled by a stop that overtakes it."""
    return intent is EventIntent.REQUEST or (intent is EventIntent.TEXT and is_addressed(event, binding))


def is_for_bot_anywhere(event: ChannelEvent, intent: EventIntent) -> bool:
    """Whether the event concerns the bot even in a thread that has no session."""
    match event:
        case Inbound():
            return is_addressed(event, None) or intent is not EventIntent.TEXT
        case UndecryptableMessage():
            return event.direct
    return isinstance(event, Decision)


def command_for_bot(
    command: ParsedCommand | None, event: Inbound, binding: ThreadBinding | None, place: PlaceSettings
) -> ParsedCommand | None:
    """Return the command, or None if it is an unknown one that may be meant for another bot."""
    if not command or command.command or is_addressed(event, binding, place):
        return command
    return command if command.looks_like_ours and binding else None


@dataclass(frozen=True, kw_only=True)
class FetchPlan:
    """Which of the costly look-ups a message needs."""

    thread_history: bool
    links_and_audio: bool
    """True only for a request. A message that is mere context has no link followed and no audio transcribed."""
    show_activity: bool
    """Whether the sender expects an answer, and so should see a sign of work if the look-ups take long."""


def what_to_fetch(
    event: Inbound, intent: EventIntent, binding: ThreadBinding | None, place: PlaceSettings, *, is_admitted: bool
) -> FetchPlan:
    for_bot = is_admitted and is_for_bot_anywhere(event, intent)
    joins_thread = not binding and bool(event.thread) and not is_top_level(event)
    asks = for_bot or (is_admitted and is_addressed(event, binding, place))
    was_handled_before = bool(event.revision and (binding or event.direct))
    return FetchPlan(
        thread_history=for_bot and joins_thread,
        links_and_audio=asks and not (was_handled_before or event.overtaken),
        show_activity=for_bot,
    )


@dataclass(frozen=True)
class IgnoreMessage:
    """Route: do nothing."""


@dataclass(frozen=True)
class KeepAsContext:
    """Route: store the message in the thread's session without starting a turn."""


@dataclass(frozen=True)
class WatchMessage:
    """Route: give the message to a turn that may stay silent, because nobody has asked the bot anything."""


@dataclass(frozen=True)
class RefuseAccess:
    """Route: tell the sender that they may not use the bot, or not here."""

    text: str
    log_message: str = ""


@dataclass(frozen=True)
class AskToResend:
    """Route: an outage has delayed the message so much that it must not be acted on."""


@dataclass(frozen=True)
class RunCommand:
    """Route: run a command."""

    parsed: ParsedCommand


@dataclass(frozen=True)
class ShowHelp:
    """Route: answer a mention that has no content with `!help`."""


@dataclass(frozen=True)
class SubmitRequest:
    """Route: start a turn, or steer the turn that is running."""


@dataclass(frozen=True)
class ExplainApproval:
    """Route: the message is a plain "yes", which approves nothing, so say how to approve the prompt."""

    prompt: UserPrompt


@dataclass(frozen=True)
class AnswerQuestion:
    """Route: take the message as the answer to an open question."""

    question: UserPrompt
    otherwise: "Route"
    """What to do if the answer is not accepted, for example because the question has just expired."""


Route = (
    IgnoreMessage
    | KeepAsContext
    | WatchMessage
    | RefuseAccess
    | AskToResend
    | RunCommand
    | ShowHelp
    | SubmitRequest
    | ExplainApproval
    | AnswerQuestion
)
"""What is to be done with a chat message. `InboxEventHandler` carries it out."""


@dataclass(frozen=True, kw_only=True)
class RoutingFacts:
    """All that `route` needs to know about a chat message and its thread."""

    event: Inbound
    """The message, with its final text."""
    command: ParsedCommand | None
    details: EventDetails
    place: PlaceSettings
    binding: ThreadBinding | None
    open_prompts: Sequence[UserPrompt]
    is_silently_watched: bool
    """Whether this is a watched place's thread that has a session, but in which the bot has not posted yet."""

    @property
    def is_for_bot(self) -> bool:
        return bool(self.command) or is_addressed(self.event, self.binding, self.place)


def route(facts: RoutingFacts, directory: UserDirectory) -> Route:
    """Decide what to do with a chat message."""
    if facts.command:
        return _route_for_bot(facts, directory)
    if _adds_to_silent_thread(facts, directory):
        return WatchMessage()
    if facts.is_for_bot:
        usual_route = _route_for_bot(facts, directory)
    else:
        usual_route = IgnoreMessage() if facts.event.revision else KeepAsContext()
    return _route_to_prompt(facts, directory, usual_route) or usual_route


def counts_towards_bot_loop(facts: RoutingFacts, chosen: Route) -> bool:
    """Whether the guard against two bots that answer each other applies. It never blocks a way to end such a loop."""
    if facts.command and can_end_bot_loop(facts.command):
        return False
    return facts.is_for_bot and not isinstance(chosen, WatchMessage)


def can_end_bot_loop(command: ParsedCommand) -> bool:
    return command.intent.is_urgent or command.name == "mute"


def access_refusal(
    person: Person, places: Sequence[str], intent: EventIntent, directory: UserDirectory
) -> RefuseAccess | None:
    """Return the refusal if this person may not do this in this place."""
    if directory.is_blocked(person):
        doubt = "" if directory.groups.is_complete else " I can't read the user groups at the moment."
        return RefuseAccess(f"You don't have access to me.{doubt}", "turned away someone whom access.blocked covers")
    # An approver need not be one of the bot's users.
    if not (directory.admits(person) or intent.is_decision):
        is_certain = directory.groups.is_complete and not person.guest
        doubt = "" if is_certain else ", or I could not confirm that you are among those who do"
        return RefuseAccess(
            f"You don't have access to me{doubt}. An operator can name you in `access.users`.",
            "turned away someone who is not in access.users",
        )
    if intent.is_urgent:
        return None
    if not places:
        return RefuseAccess(
            "I can't look up this channel's name, which my rules go by. An operator will find why in the log."
        )
    if not directory.allows_place(places):
        return RefuseAccess("I am not allowed to work here. An operator can add this place to `access.places`.")
    return None


def _route_for_bot(facts: RoutingFacts, directory: UserDirectory) -> Route:
    intent = facts.command.intent if facts.command else EventIntent.TEXT
    if refusal := access_refusal(facts.details.person, facts.details.places, intent, directory):
        return refusal
    if facts.event.overtaken:
        return AskToResend()
    if facts.command:
        return RunCommand(facts.command)
    return ShowHelp() if _is_empty_mention(facts) else SubmitRequest()


def _route_to_prompt(facts: RoutingFacts, directory: UserDirectory, usual_route: Route) -> Route | None:
    """Return a route if the message replies to one of the thread's open prompts."""
    event, person = facts.event, facts.details.person
    if event.from_bot or event.slash or event.revision or not (event.text or event.files):
        return None
    if event.overtaken or event.late:  # The message may be older than the prompt.
        return None
    is_admitted = directory.admits(person)

    # Whoever was asked a question needs no mention to answer it, unless they are talking to someone else.
    if is_admitted and (event.mentioned or event.direct or not event.people):
        for prompt in facts.open_prompts:
            if prompt.kind is PromptKind.QUESTION and votes.may_answer(directory, prompt, person):
                return AnswerQuestion(prompt, otherwise=usual_route)

    if _PLAIN_YES.fullmatch(event.text):
        for prompt in facts.open_prompts:
            if prompt.kind is PromptKind.QUESTION:
                continue
            if (facts.is_for_bot and is_admitted) or votes.may_approve(directory, prompt, person):
                return ExplainApproval(prompt)
    return None


def _adds_to_silent_thread(facts: RoutingFacts, directory: UserDirectory) -> bool:
    """Until the bot has posted in a watched thread, whoever writes there without a mention is not talking to it."""
    event = facts.event
    if not (facts.is_silently_watched and facts.is_for_bot):
        return False
    if event.mentioned or event.direct or event.revision or event.overtaken or event.late:
        return False
    return directory.admits(facts.details.person) and directory.allows_place(facts.details.places)


def _is_empty_mention(facts: RoutingFacts) -> bool:
    event, content = facts.event, facts.details.content
    has_history = bool(content and content.has_earlier_messages)
    return not (event.text or event.files or event.quoted or has_history or facts.binding)
