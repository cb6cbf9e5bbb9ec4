"""An exchange is one request with all that answers it. How it stands is read from its rows, by any process."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import takewhile

from sqlalchemy import Connection

from agent import wording
from bot.accounts import WEB
from bot.bridge.arrivals import PETITION
from bot.bridge.petitions import REFUSED
from bot.http.api.events import look_at
from storage import exchanges, inbox, inputs, messages, outbox, prompts, receipts, sessions
from storage.browsing import Account, Sight
from storage.records import CallState, Message, Mode, Prompt, PromptKind, Role, Thread, Turn, TurnState

STOP = "stop"
_MOST_TURNS = 100


class State(StrEnum):
    QUEUED = auto()
    WORKING = auto()
    WAITING = auto()
    """For a person."""
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()
    REFUSED = auto()

    @property
    def over(self) -> bool:
        return self not in (State.QUEUED, State.WORKING, State.WAITING)


@dataclass(frozen=True)
class Exchange:
    place: str
    """Its sender's own, so that no id can name another person's."""
    scope: str
    """The front and the agent."""
    conversation: str
    message: str

    @property
    def id(self) -> str:
        return f"{self.conversation}.{self.message}"

    @property
    def thread(self) -> Thread:
        return Thread(WEB, self.place, f"{self.scope}:{self.conversation}")

    @property
    def key(self) -> inbox.Key:
        return inbox.Key(WEB, self.place, f"{self.scope}:{self.id}", PETITION)

    def effect(self, name: str) -> inbox.Key:
        return inbox.Key(WEB, self.place, self.key.message, "effect", name)


@dataclass(frozen=True)
class Standing:
    state: State
    at: float
    """When it came to be so."""
    text: str = ""
    """Once it is over: the answer, or why there is none."""
    said: str = ""
    """All that the model has written, with what it said on the way and what it is writing now."""
    prompts: Sequence[tuple[Prompt, str]] = ()
    """The open ones, each with what it says."""
    turns: Sequence[Turn] = ()

    @property
    def question(self) -> Prompt | None:
        return next((prompt for prompt, _ in self.prompts if prompt.kind is PromptKind.QUESTION), None)

    @property
    def delay(self) -> str:
        """Why it is taking long, if the turn is waiting out an outage."""
        return (
            "The model is not available, so the agent is waiting for it." if any(t.outage for t in self.turns) else ""
        )

    @property
    def cut(self) -> str:
        return self.turns[-1].cut if self.state is State.DONE else ""


def standing(conn: Connection, sight: Sight, exchange: Exchange) -> Standing | None:
    """None if there is no such exchange. It looks in the order in which a message moves, and so can't miss one."""
    where, received = (WEB, exchange.place, exchange.key.message), receipts.received(conn, exchange.key)
    if received and not received.handled:
        return Standing(State.QUEUED, received.at)
    if unread := [each for _, each in inputs.from_source(conn, *where) if each.mode is not Mode.CONTEXT]:
        return Standing(State.QUEUED, unread[0].created_at)
    while read := [each for each in messages.from_source(conn, *where) if each[1].role is Role.REQUEST]:
        if found := _under_way(conn, sight, exchange, *read[0]):
            return found
    if not received:
        return None
    if inbox.has(conn, exchange.effect(REFUSED)):
        return Standing(State.REFUSED, received.at, receipts.first_notice(conn, exchange.thread, received.at))
    return Standing(State.STOPPED, received.at, "It was stopped before it began, or is no longer kept.")


def _under_way(
    conn: Connection, sight: Sight, exchange: Exchange, session_id: str, request: Message
) -> Standing | None:
    """None if it moved meanwhile. A turn that a subagent's report begins is part of the answer, and is waited for."""
    began = exchanges.turns_from(conn, session_id, request.id, _MOST_TURNS)
    ours = [*began[:1], *takewhile(lambda each: each[1].id.startswith("subagent:"), began[1:])]
    looks = [look for turn_id, _ in ours if (look := look_at(conn, sight, turn_id))]
    if not looks or len(looks) < len(ours):
        return None
    accounts, draft = [account for account, _, _ in looks], looks[-1][1]
    own, said = [each.turn for each in accounts], wording.paragraphs(*map(_said, accounts), draft)
    last, result = own[-1], wording.paragraphs(*(_result(each) for each in accounts))
    if last.state in (TurnState.STOPPED, TurnState.FAILED):
        return Standing(State(last.state), last.ended_at or 0, result, said, turns=own)
    if last.ended_at and inbox.has(conn, exchange.effect(STOP)):
        return Standing(State.STOPPED, last.ended_at, "Its subagents were stopped.", said, turns=own)

    unread = inputs.unread(conn, session_id)
    if last.ended_at and (len(ours) < len(began) or not _awaits_reports(conn, session_id)):
        done = Standing(State.DONE, last.ended_at, result or wording.NO_ANSWER, said or wording.NO_ANSWER, turns=own)
        return done if exchanges.turns_from(conn, session_id, request.id, _MOST_TURNS) == began else None
    # A steer is about to take back whatever waits, and a subagent's prompt holds up only a turn that waits for it.
    steered, busy = any(each.steers for each in unread), last.state is TurnState.RUNNING
    waiting = [
        (prompt, post.content.text)
        for each in outbox.prompts_shown_in(conn, exchange.thread)
        if (prompt := prompts.get(conn, each))
        and (prompt.live or not steered)
        and (prompt.session_id == session_id or not busy)
        and (post := outbox.get(conn, prompt.posts[0]))
        and post.content.prompt_id
    ]
    if waiting and ((again := look_at(conn, sight, last.id)) is None or again[0] != accounts[-1]):
        return None  # The prompt is newer than our look at the turn, which lacks what was said before it.
    at = max([last.started_at, *(deed.at for deed in accounts[-1].deeds)])
    return Standing(State.WAITING if waiting else State.WORKING, at, "", said, waiting, own)


def _awaits_reports(conn: Connection, session_id: str) -> bool:
    at_work = sessions.descendants(conn, session_id, at_work=True)
    return bool(at_work) or any(each.mode is Mode.REPORT for each in inputs.unread(conn, session_id))


def _said(account: Account) -> str:
    turn, texts = account.turn, [each.text for each in account.messages if each.role is Role.ASSISTANT]
    admits = turn.state is TurnState.DONE and turn.caveats
    return wording.paragraphs(*texts, turn.result.rpartition("\n\n")[2] if admits else "", *_doubts(account))


def _result(account: Account) -> str:
    return wording.paragraphs(account.turn.result, *_doubts(account))


def _doubts(account: Account) -> list[str]:
    """A thread gets these as notices, which no client of a front would see."""
    ended = account.turn.ended_at
    return [wording.unknown_notice(call) for call in account.calls if ended and call.state is CallState.UNKNOWN]
