"""Begins sessions and writes to them, through the inbox. Each is a thread in the caller's own web place."""

from dataclasses import dataclass
from typing import Annotated, Literal

from aiohttp import web
from pydantic import AfterValidator, Field
from sqlalchemy import Connection

from agent.mcp import confirmation
from bot.accounts import WEB
from bot.bridge.amending import ANSWER
from bot.http.api.operations import Caller, Operation
from bot.http.api.sessions import Session, shown, visible
from bot.http.api.shapes import Once, Patience, Shape
from bot.http.chat import MAX_MESSAGE_CHARS
from bot.http.errors import error, unavailable
from channels.web import WebChannel
from storage import inbox, inputs, messages, pauses, receipts, sessions, turns
from storage.records import Mode, Role, Thread

INTAKE_SECONDS = 10.0
"""How long a request waits for what takes a moment, unless something is amiss."""


def _stripped(text: str) -> str:
    if not text.strip():
        raise ValueError("it holds only white space")
    return text.strip()


class NewMessage(Once):
    text: Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARS), AfterValidator(_stripped)]
    """It is never taken for a chat command."""


class Steer(NewMessage):
    interrupt: bool = False
    """Whether to cancel the model's stream and the running tools, as `!now` does."""


class Receipt(Shape):
    """What has become of a message so far."""

    id: str
    state: Literal["accepted", "waiting", "read", "answered", "dropped"]
    """It is `accepted` into the inbox, is `waiting` in its session, and is then `read` by a turn. Or else it has
    `answered` an open question, or was `dropped` by a stop or a limit.
    """
    turn_id: str | None = None
    """The turn that has read it."""
    notice: str = ""
    """What the bot said on dropping it."""


@dataclass(frozen=True)
class Sent:
    """A message of the caller's, under their id for it."""

    thread: Thread
    session_id: str
    id: str

    @property
    def source(self) -> str:
        return f"{self.session_id}:{self.id}"

    def receipt(self, conn: Connection) -> Receipt:
        """It looks in the order in which a message moves, and so can't miss one."""
        where = (self.thread.account, self.thread.place, self.source)
        if not ((received := receipts.received(conn, inbox.Key(*where, "message"))) and received.handled):
            return Receipt(id=self.id, state="accepted")
        if any(each.mode is not Mode.CONTEXT for _, each in inputs.from_source(conn, *where)):
            return Receipt(id=self.id, state="waiting")
        if read := [each for _, each in messages.from_source(conn, *where) if each.role is not Role.CONTEXT]:
            return Receipt(id=self.id, state="read", turn_id=read[0].turn_id)
        if inbox.has(conn, inbox.Key(*where, "effect", ANSWER)):
            return Receipt(id=self.id, state="answered")
        return Receipt(id=self.id, state="dropped", notice=receipts.first_notice(conn, self.thread, received.at))

    def at_rest(self, conn: Connection) -> bool:
        """Whether it has got as far as it will for now."""
        ahead = turns.active(conn, self.session_id) or pauses.paused_by(conn)
        return self.receipt(conn).state not in (("accepted",) if ahead else ("accepted", "waiting"))


def channel_of(caller: Caller) -> WebChannel:
    channel = caller.app.channels[WEB]
    assert isinstance(channel, WebChannel)
    return channel


async def handled(caller: Caller, key: inbox.Key) -> None:
    """A request that gives up here is still in the inbox, so it is safe to send again only with the same id."""
    found = await caller.watch(
        WEB, lambda conn: receipts.received(conn, key), lambda row: row and row.handled, INTAKE_SECONDS
    )
    if not (found and found.handled):
        raise unavailable("slow", "It is stored, but has had no effect yet. Send it again with the same id.")


async def create_session(caller: Caller, body: Once) -> Session:
    """Begin a session that only you can see."""
    db, thread = caller.app.db, Thread(WEB, caller.viewer.place, f"api:{body.id}")
    if not await db.read(sessions.binding, thread):
        await channel_of(caller).say(caller.viewer.person.id, thread.root, "!new", thread.root)
        await handled(caller, inbox.Key(WEB, thread.place, thread.root, "message"))
    if not (binding := await db.read(sessions.binding, thread)):
        notice = await db.read(receipts.first_notice, thread, 0)
        raise error(web.HTTPConflict, "refused", notice or "The session of that id is gone. Choose another id.")
    return shown(await visible(caller, binding.session_id))


async def send_message(caller: Caller, session_id: str, body: NewMessage, query: Patience) -> Receipt:
    """Ask for something.

    It gets a turn of its own, after any that is under way. `wait` is for that turn's beginning.
    """
    return await say(caller, session_id, body.id, f"!queue {body.text}", query.wait)


async def steer(caller: Caller, session_id: str, body: Steer, query: Patience) -> Receipt:
    """Add to the turn that is under way, or begin one if there is none.

    The turn reads it before its next model call. `wait` is for that.
    """
    text = f"!now {body.text}" if body.interrupt else as_words(body.text)
    return await say(caller, session_id, body.id, text, query.wait)


def as_words(text: str) -> str:
    """A program may pass on what strangers wrote, and after a space nothing is a command."""
    return f" {text}" if text.startswith(("!", "/", "`")) or confirmation.CODE.search(text) else text


async def own_thread(caller: Caller, session_id: str) -> Thread | None:
    """The session's thread, if the caller's messages to it would reach this session."""
    thread = (await caller.app.db.read(sessions.get, session_id)).thread
    binding = await caller.app.db.read(sessions.binding, thread)
    own = (thread.account, thread.place) == (WEB, caller.viewer.place)
    return thread if own and binding and binding.session_id == session_id else None


async def say(caller: Caller, session_id: str, message_id: str, text: str, wait: float) -> Receipt:
    await visible(caller, session_id)
    if not (thread := await own_thread(caller, session_id)):
        told = "You can write only to your own sessions of the API, and to the current one of your web chat."
        raise error(web.HTTPConflict, "not_writable", told)
    sent = Sent(thread, session_id, message_id)
    await channel_of(caller).say(caller.viewer.person.id, sent.source, text, thread.root)
    await caller.watch(WEB, sent.at_rest, bool, INTAKE_SECONDS)
    return await caller.watch(WEB, sent.receipt, lambda now: now.state not in ("accepted", "waiting"), wait)


_ELSEWHERE = {409: "The session is not one of your own on the web channel."}
OPERATIONS = [
    Operation("POST", "/sessions", create_session, 201, {409: "The bot may not work in your place."}),
    Operation("POST", "/sessions/{session_id}/messages", send_message, 202, _ELSEWHERE),
    Operation("POST", "/sessions/{session_id}/steer", steer, 202, _ELSEWHERE),
]
