"""A turn as server-sent events. They are made from its rows, so an event's id holds in any process and at any time."""

import heapq
import time
import zlib
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import astuple, dataclass, replace

from aiohttp import web
from pydantic import Field
from sqlalchemy import Connection

from bot.http.api.operations import Caller, Operation, as_json
from bot.http.api.shapes import Call, Message, Person, Shape
from bot.http.api.turns import WholeTurn, account_of, visible_turn, whole
from bot.http.streams import open_stream
from storage import browsing, calls, outbox, records
from storage.browsing import Account, Sight
from storage.database import StorageError
from storage.records import CallState, Deed, Role

KEEPALIVE_SECONDS = 15.0
END = "end"


class Resumption(Shape):
    last: str = Field(default="", alias="Last-Event-ID", pattern=r"^(end|[0-9]{1,10}(-[0-9]{1,10}){3})?$")
    """The id of the last event that you have had."""


class Delta(Shape):
    """More of what the model is writing. The next `message` of the assistant has the whole of it."""

    text: str
    restart: bool
    """Whether it replaces the deltas since the assistant's last message, because the model has begun again."""


class PromptChange(Shape):
    id: str
    call_id: int
    change: str
    """`asked`, `approved in part`, or the state in which it has closed."""
    by: Person | None


EVENTS: dict[str, type[Shape]] = {
    "message": Message,
    "delta": Delta,
    "call": Call,
    "prompt": PromptChange,
    END: WholeTurn,
}
_NAMES = {shape: name for name, shape in EVENTS.items()}


@dataclass(frozen=True)
class Position:
    """How much a client has had. Messages and deeds only grow, but a draft may be begun again."""

    messages: int = 0
    deeds: int = 0
    chars: int = 0
    checksum: int = 0

    def __str__(self) -> str:
        return "-".join(map(str, astuple(self)))


def news(account: Account, draft: str, at: Position) -> Iterator[tuple[Position, Shape]]:
    """Each event after a position, with the position after it."""
    made = {call.id: call for call in account.calls}
    rows: Iterator[records.Message | Deed] = heapq.merge(
        account.messages[at.messages :],
        account.deeds[at.deeds :],
        key=lambda row: row.at if isinstance(row, Deed) else row.created_at,
    )
    for row in rows:
        if isinstance(row, Deed):
            at = replace(at, deeds=at.deeds + 1)
            if row.call_id and (event := _event_of(row, made[row.call_id])):
                yield at, event
        else:
            at = replace(Position(deeds=at.deeds) if row.role is Role.ASSISTANT else at, messages=at.messages + 1)
            yield at, Message.model_validate(row)
    kept = at.chars if zlib.crc32(draft[: at.chars].encode()) == at.checksum else 0
    if added := draft[kept:]:
        after = replace(at, chars=len(draft), checksum=zlib.crc32(draft.encode()))
        yield after, Delta(text=added, restart=kept < at.chars)


def _event_of(deed: Deed, call: records.Call) -> Shape | None:
    about, _, what = deed.what.partition(" ")
    if about == "call" and what in list(CallState):
        result = call.result if what == call.state else ""
        return Call.model_validate(replace(call, state=CallState(what), result=result))
    if about == "prompt" and deed.prompt_id and what != "attempt refused":
        by = Person.model_validate(deed.person) if deed.person else None
        return PromptChange(id=deed.prompt_id, call_id=call.id, change=what, by=by)
    return None


def look_at(conn: Connection, sight: Sight, turn_id: str) -> tuple[Account, str, WholeTurn | None] | None:
    """The turn, what the model is writing, and the last event if it is time for that. None if it moved meanwhile."""
    turn = visible_turn(conn, sight, turn_id)
    reply, account = outbox.get(conn, turn.reply), browsing.account(conn, sight, turn)
    states = [(each.id, each.state) for each in calls.of_turn(conn, turn_id)]
    if (visible_turn(conn, sight, turn_id), states) != (turn, [(each.id, each.state) for each in account.calls]):
        return None
    if turn.ended_at:
        return account, "", whole(conn, account)
    streams = reply and reply.draft and reply.content.text != "…" and browsing.may_read(conn, sight, turn_id)
    shown = reply.content.text if reply and streams else ""
    return account, shown[len(turn.reply_text) :].lstrip("\n") if shown.startswith(turn.reply_text) else "", None


async def follow_turn(caller: Caller, turn_id: str, headers: Resumption) -> web.StreamResponse:
    """A turn's events, from its beginning or from `Last-Event-ID`, until its end."""
    db, sight = caller.app.db, caller.viewer.sight
    account = await db.read(account_of, sight, turn_id)
    if headers.last == END:
        return web.Response(status=204)  # It is what keeps an EventSource from coming back.
    at, checked = Position(*map(int, filter(None, headers.last.split("-")))), time.monotonic()
    stream = await open_stream(caller.request)
    with suppress(ConnectionError, StorageError, web.HTTPNotFound):
        async with aclosing(caller.looks(account)) as looks:
            async for _ in looks:
                if time.monotonic() - checked >= KEEPALIVE_SECONDS:
                    # A turn can wait for days, and a token can be revoked meanwhile.
                    if not (viewer := await caller.door.viewer(caller.request)):
                        break
                    sight, checked = await caller.app.wiring.sights.of(viewer.person, turn_id=turn_id), time.monotonic()
                    await stream.write(b":\n\n")
                if not (look := await db.read(look_at, sight, turn_id)):
                    continue
                so_far, draft, last = look
                for after, event in news(so_far, draft, at):
                    await stream.write(_frame(str(after), event))
                    at = after
                if last:
                    await stream.write(_frame(END, last))
                    break
    return stream


def _frame(event_id: str, event: Shape) -> bytes:
    return f"id: {event_id}\nevent: {_NAMES[type(event)]}\ndata: {as_json(event)}\n\n".encode()


OPERATIONS = [Operation("GET", "/turns/{turn_id}/events", follow_turn, events=EVENTS)]
