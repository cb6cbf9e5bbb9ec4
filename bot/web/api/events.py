"""The API operation that streams a turn as server-sent events.

Events are derived from the turn's rows, so an event's id is valid on any replica and at any time.
"""

import heapq
import time
import zlib
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import astuple, dataclass, replace
from typing import Self

from aiohttp import web
from pydantic import Field
from sqlalchemy import Connection

from agent.util.reply_texts import EMPTY_DRAFT
from bot.web.api.operations import ApiContext, ApiOperation, as_json
from bot.web.api.schemas import PUBLISH_DOCSTRING, ApiModel, Call, Message, Person
from bot.web.api.turns import WholeTurn, account_of_turn, require_visible_turn, to_whole_turn
from bot.web.sse import open_event_stream
from storage import records
from storage.engine.database import StorageError
from storage.queries import calls, outbox
from storage.records import AuditEvent, MessageRole
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope, TurnDetails

KEEPALIVE_SECONDS = 15.0
"""How often a stream sends a comment to keep the connection open, and checks its credentials again."""
END = "end"
"""The name and the id of a stream's last event."""


class ResumeHeaders(ApiModel):
    """The request header with which a client resumes a stream."""

    last: str = Field(default="", alias="Last-Event-ID", pattern=r"^(end|[0-9]{1,10}(-[0-9]{1,10}){3})?$")
    """The id of the last event that you have had."""


class Delta(ApiModel):
    """More of what the model is writing. The next `message` of the assistant has the whole of it."""

    model_config = PUBLISH_DOCSTRING

    text: str
    restart: bool
    """Whether it replaces the deltas since the assistant's last message, because the model has begun again."""


class PromptChange(ApiModel):
    """The event for a prompt that was asked, voted on or closed."""

    id: str
    call_id: int
    change: str
    """`asked`, `approved in part`, or the state in which it has closed."""
    by: Person | None


EVENTS: dict[str, type[ApiModel]] = {
    "message": Message,
    "delta": Delta,
    "call": Call,
    "prompt": PromptChange,
    END: WholeTurn,
}
_EVENT_NAMES = {model: name for name, model in EVENTS.items()}


@dataclass(frozen=True)
class StreamPosition:
    """How much of a turn a client has received. Its text form is the id of an event.

    Messages and audit events are only ever added, so counting them is enough. A draft may start again, so the part
    that was sent has a checksum too.
    """

    messages: int = 0
    audit_events: int = 0
    draft_chars: int = 0
    draft_checksum: int = 0

    @classmethod
    def parse(cls, event_id: str) -> Self:
        return cls(*map(int, event_id.split("-"))) if event_id else cls()

    def __str__(self) -> str:
        return "-".join(map(str, astuple(self)))


@dataclass(frozen=True)
class TurnSnapshot:
    """A consistent view of a turn at one moment."""

    details: TurnDetails
    draft: str = ""
    """What the model is writing now."""
    final: WholeTurn | None = None
    """The stream's last event, once the turn has ended."""


def events_after(snapshot: TurnSnapshot, position: StreamPosition) -> Iterator[tuple[StreamPosition, ApiModel]]:
    """Yield each event that comes after `position`, together with the position after that event."""
    details = snapshot.details
    calls_by_id = {call.id: call for call in details.calls}
    rows: Iterator[records.Message | AuditEvent] = heapq.merge(
        details.messages[position.messages :],
        details.audit_events[position.audit_events :],
        key=lambda row: row.at if isinstance(row, AuditEvent) else row.created_at,
    )
    for row in rows:
        if isinstance(row, AuditEvent):
            position = replace(position, audit_events=position.audit_events + 1)
            event = _event_for_audit(row, calls_by_id[row.call_id]) if row.call_id else None
            if event:
                yield position, event
        else:
            position = replace(position, messages=position.messages + 1)
            if row.role is MessageRole.ASSISTANT:
                position = replace(position, draft_chars=0, draft_checksum=0)
            yield position, Message.model_validate(row)
    yield from _draft_delta(snapshot.draft, position)


def _draft_delta(draft: str, position: StreamPosition) -> Iterator[tuple[StreamPosition, Delta]]:
    is_continuation = zlib.crc32(draft[: position.draft_chars].encode()) == position.draft_checksum
    kept_chars = position.draft_chars if is_continuation else 0
    if added := draft[kept_chars:]:
        after = replace(position, draft_chars=len(draft), draft_checksum=zlib.crc32(draft.encode()))
        yield after, Delta(text=added, restart=kept_chars < position.draft_chars)


def _event_for_audit(audited: AuditEvent, call: records.ToolCall) -> ApiModel | None:
    if state := audited.call_state:
        result = call.result if state is call.state else ""
        return Call.model_validate(replace(call, state=state, result=result))
    if audited.prompt_id and audited.prompt_change:
        by = Person.model_validate(audited.person) if audited.person else None
        return PromptChange(id=audited.prompt_id, call_id=call.id, change=audited.prompt_change, by=by)
    return None


def read_turn_snapshot(conn: Connection, scope: AccessScope, turn_id: str) -> TurnSnapshot | None:
    """Read a turn with its draft. Returns None if the turn changed while it was read, so the caller should retry."""
    turn = require_visible_turn(conn, scope, turn_id)
    reply = outbox.get(conn, turn.reply)
    details = visible_sessions.turn_details(conn, scope, turn)
    states_before = [(call.id, call.state) for call in details.calls]
    states_now = [(call.id, call.state) for call in calls.of_turn(conn, turn_id)]
    if require_visible_turn(conn, scope, turn_id) != turn or states_now != states_before:
        return None
    if turn.ended_at:
        return TurnSnapshot(details, final=to_whole_turn(conn, details))
    if not reply or not reply.draft or reply.content.text == EMPTY_DRAFT:
        return TurnSnapshot(details)
    if not visible_sessions.may_read_turn(conn, scope, turn_id):
        return TurnSnapshot(details)
    # The post starts with the text of the turn's earlier messages, which the client has already received.
    if not reply.content.text.startswith(turn.reply_text):
        return TurnSnapshot(details)
    return TurnSnapshot(details, draft=reply.content.text.removeprefix(turn.reply_text).lstrip("\n"))


async def follow_turn(ctx: ApiContext, turn_id: str, headers: ResumeHeaders) -> web.StreamResponse:
    """A turn's events, from its beginning or from `Last-Event-ID`, until its end."""
    scope = ctx.principal.scope
    account = await ctx.db.read(account_of_turn, scope, turn_id)
    if headers.last == END:
        return web.Response(status=204)  # This status stops a browser's EventSource from reconnecting.
    position = StreamPosition.parse(headers.last)
    checked_at = time.monotonic()
    stream = await open_event_stream(ctx.request)
    with suppress(ConnectionError, StorageError, web.HTTPNotFound):
        async with aclosing(ctx.poll_ticks(account)) as ticks:
            async for _ in ticks:
                if time.monotonic() - checked_at >= KEEPALIVE_SECONDS:
                    # A turn can wait for days, and the token can be revoked meanwhile.
                    principal = await ctx.auth.authenticate(ctx.request)
                    if not principal:
                        break
                    scope = await ctx.services.scopes.resolve(principal.person, turn_id=turn_id)
                    checked_at = time.monotonic()
                    await stream.write(b":\n\n")
                snapshot = await ctx.db.read(read_turn_snapshot, scope, turn_id)
                if not snapshot:
                    continue
                for next_position, event in events_after(snapshot, position):
                    await stream.write(_sse_frame(str(next_position), event))
                    position = next_position
                if snapshot.final:
                    await stream.write(_sse_frame(END, snapshot.final))
                    break
    return stream


def _sse_frame(event_id: str, event: ApiModel) -> bytes:
    return f"id: {event_id}\nevent: {_EVENT_NAMES[type(event)]}\ndata: {as_json(event)}\n\n".encode()


OPERATIONS = [ApiOperation("GET", "/turns/{turn_id}/events", follow_turn, events=EVENTS)]
