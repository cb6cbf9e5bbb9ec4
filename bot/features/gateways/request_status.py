"""Identifies a gateway request, and derives its status from the database, so that any replica can report it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from itertools import takewhile

from sqlalchemy import Connection

from agent.util import formatting, reply_texts
from bot.config.accounts import WEB_ACCOUNT
from bot.features.gateways import store
from bot.inbound.actions.gateway_messages import REFUSED_EFFECT
from bot.inbound.stored_inbox import GATEWAY_MESSAGE_KIND
from bot.web.api.events import read_turn_snapshot
from storage.queries import inbox, inputs, messages, outbox, prompts, sessions
from storage.records import CallState, InputMode, Message, MessageRole, PromptKind, Thread, Turn, TurnState, UserPrompt
from storage.reports import receipts
from storage.reports.visible_sessions import AccessScope, TurnDetails

STOP_EFFECT = "stop"
"""The name of the inbox effect that records that a request was stopped."""
_MAX_TURNS = 100


class State(StrEnum):
    """The state of a gateway request. The class's name is part of the MCP gateway's output schema."""

    QUEUED = auto()
    WORKING = auto()
    WAITING = auto()
    """It waits for a person's approval or answer."""
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()
    REFUSED = auto()

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.WORKING, State.WAITING)


@dataclass(frozen=True)
class GatewayRequest:
    """Identifies one message that a client has sent through a gateway, together with the turns that answer it."""

    place: str
    """The sender's own place, so that no id can refer to another person's request."""
    scope: str
    """The protocol and the agent, as in `a2a:default`."""
    conversation: str
    message: str

    @property
    def id(self) -> str:
        return f"{self.conversation}.{self.message}"

    @property
    def thread(self) -> Thread:
        return Thread(WEB_ACCOUNT, self.place, f"{self.scope}:{self.conversation}")

    @property
    def key(self) -> inbox.InboxKey:
        """The inbox key of the request's message."""
        return inbox.InboxKey(WEB_ACCOUNT, self.place, f"{self.scope}:{self.id}", GATEWAY_MESSAGE_KIND)

    def effect_key(self, name: str) -> inbox.InboxKey:
        """Return the inbox key that records that something has happened to the request."""
        return inbox.InboxKey(WEB_ACCOUNT, self.place, self.key.message, "effect", name)


@dataclass(frozen=True, kw_only=True)
class GatewayRequestStatus:
    """How far a gateway request has got, and what the agent has written for it."""

    state: State
    at: float
    """When it entered this state."""
    text: str = ""
    """In a final state: the answer, or the reason why there is none."""
    streamed_text: str = ""
    """Everything that the model has written: its remarks between tool calls, and its current draft."""
    prompts: Sequence[tuple[UserPrompt, str]] = ()
    """The open prompts, each with its text."""
    turns: Sequence[Turn] = ()

    @property
    def question(self) -> UserPrompt | None:
        """The first open prompt that is a question, and not an approval."""
        return next((prompt for prompt, _ in self.prompts if prompt.kind is PromptKind.QUESTION), None)

    @property
    def delay_notice(self) -> str:
        """A notice for the client if the turn is waiting for a model outage to end, or else an empty string."""
        if any(turn.outage for turn in self.turns):
            return "The model is not available, so the agent is waiting for it."
        return ""

    @property
    def cut(self) -> str:
        """Why a finished answer is incomplete, if it is."""
        return self.turns[-1].cut if self.state is State.DONE else ""


def read_request_status(conn: Connection, scope: AccessScope, request: GatewayRequest) -> GatewayRequestStatus | None:
    """Return a request's status, or None if there is no such request.

    The tables are read in the order in which a message moves through them, so it cannot be missed on its way.
    """
    source = (WEB_ACCOUNT, request.place, request.key.message)
    received = receipts.inbox_status(conn, request.key)
    if received and not received.handled:
        return GatewayRequestStatus(state=State.QUEUED, at=received.at)
    unread = [pending for _, pending in inputs.from_source(conn, *source) if pending.mode is not InputMode.CONTEXT]
    if unread:
        return GatewayRequestStatus(state=State.QUEUED, at=unread[0].created_at)
    while first_message := _find_request_message(conn, request):
        if status := _status_of_turns(conn, scope, request, *first_message):
            return status
    if not received:
        return None
    if inbox.has(conn, request.effect_key(REFUSED_EFFECT)):
        reason = receipts.first_notice(conn, request.thread, received.at)
        return GatewayRequestStatus(state=State.REFUSED, at=received.at, text=reason)
    return GatewayRequestStatus(
        state=State.STOPPED, at=received.at, text="It was stopped before it began, or is no longer kept."
    )


def _find_request_message(conn: Connection, request: GatewayRequest) -> tuple[str, Message] | None:
    """Return the session's id and the message with which the request began a turn."""
    copies = messages.from_source(conn, WEB_ACCOUNT, request.place, request.key.message)
    return next(((session_id, message) for session_id, message in copies if message.role is MessageRole.REQUEST), None)


def _status_of_turns(
    conn: Connection, scope: AccessScope, request: GatewayRequest, session_id: str, message: Message
) -> GatewayRequestStatus | None:
    """Return the status of a request that has begun a turn, or None if its rows changed while they were read.

    A later turn that a subagent's report begins is part of the answer, so the request is not done before that turn is.
    """
    all_turns = store.turns_from(conn, session_id, message.id, _MAX_TURNS)
    report_turns = takewhile(lambda turn: turn[1].id.startswith("subagent:"), all_turns[1:])
    own_turns = [*all_turns[:1], *report_turns]
    snapshots = [snapshot for turn_id, _ in own_turns if (snapshot := read_turn_snapshot(conn, scope, turn_id))]
    if not snapshots or len(snapshots) < len(own_turns):
        return None
    details = [snapshot.details for snapshot in snapshots]
    turns = [detail.turn for detail in details]
    last = turns[-1]
    streamed_text = formatting.paragraphs(*map(_written_text, details), snapshots[-1].draft)
    result = formatting.paragraphs(*map(_result_text, details))
    status = partial(GatewayRequestStatus, streamed_text=streamed_text, turns=turns)

    if last.state in (TurnState.STOPPED, TurnState.FAILED):
        return status(state=State(last.state), at=last.ended_at or 0, text=result)
    if last.ended_at and inbox.has(conn, request.effect_key(STOP_EFFECT)):
        return status(state=State.STOPPED, at=last.ended_at, text="Its subagents were stopped.")

    is_steered = any(pending.steers for pending in inputs.unread(conn, session_id))
    has_later_request = len(own_turns) < len(all_turns)
    if last.ended_at and (has_later_request or not _awaits_reports(conn, session_id)):
        if store.turns_from(conn, session_id, message.id, _MAX_TURNS) != all_turns:
            return None
        return status(
            state=State.DONE,
            at=last.ended_at,
            text=result or reply_texts.NO_ANSWER,
            streamed_text=streamed_text or reply_texts.NO_ANSWER,
        )

    blocking = _blocking_prompts(conn, request.thread, last, is_steered=is_steered)
    if blocking:
        # A prompt may be newer than the snapshot, which would then lack what the model wrote before it.
        newer = read_turn_snapshot(conn, scope, last.id)
        if newer is None or newer.details != details[-1]:
            return None
    changed_at = max([last.started_at, *(event.at for event in details[-1].audit_events)])
    return status(state=State.WAITING if blocking else State.WORKING, at=changed_at, prompts=blocking)


def _blocking_prompts(
    conn: Connection, thread: Thread, turn: Turn, *, is_steered: bool
) -> list[tuple[UserPrompt, str]]:
    """Return the open prompts that hold up the turn, each with its text."""
    blocking = []
    for prompt_id in outbox.prompts_shown_in(conn, thread):
        prompt = prompts.get(conn, prompt_id)
        if not prompt:
            continue
        if is_steered and not prompt.live:
            continue  # The steering message is about to withdraw this prompt.
        if prompt.session_id != turn.session_id and turn.state is TurnState.RUNNING:
            continue  # A subagent's prompt holds up only a turn that waits for that subagent.
        post = outbox.get(conn, prompt.posts[0])
        if post and post.content.prompt_id:
            blocking.append((prompt, post.content.text))
    return blocking


def _awaits_reports(conn: Connection, session_id: str) -> bool:
    if sessions.descendants(conn, session_id, at_work=True):
        return True
    return any(pending.mode is InputMode.REPORT for pending in inputs.unread(conn, session_id))


def _written_text(details: TurnDetails) -> str:
    """Return all that the model wrote in a turn, followed by the bot's own caveats."""
    turn = details.turn
    texts = [message.text for message in details.messages if message.role is MessageRole.ASSISTANT]
    has_caveats = turn.state is TurnState.DONE and turn.caveats
    caveats = turn.result.rpartition("\n\n")[2] if has_caveats else ""
    return formatting.paragraphs(*texts, caveats, *_unknown_outcome_notices(details))


def _result_text(details: TurnDetails) -> str:
    return formatting.paragraphs(details.turn.result, *_unknown_outcome_notices(details))


def _unknown_outcome_notices(details: TurnDetails) -> list[str]:
    """Return a notice for each call whose outcome is unknown. A thread gets these as posts, which no client sees."""
    if not details.turn.ended_at:
        return []
    return [reply_texts.unknown_outcome_notice(call) for call in details.calls if call.state is CallState.UNKNOWN]
