"""The API operations that create sessions and send messages to them, through the inbox.

Each such session is a thread in the sender's own place on the web channel.
"""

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
from storage import inbox, inputs, messages, pauses, receipts, sessions, turns
from storage.records import Mode, Role, Thread

INTAKE_SECONDS = 10.0
"""How long a request waits for the inbox to handle its event. That normally takes a moment."""


def _strip_nonblank(text: str) -> str:
    if not text.strip():
        raise ValueError("it holds only white space")
    return text.strip()


class NewMessage(Once):
    text: Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARS), AfterValidator(_strip_nonblank)]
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
    """A message that an API client has sent to a session, under the id that the client chose."""

    thread: Thread
    session_id: str
    id: str

    @property
    def source(self) -> str:
        """The message's id in the inbox."""
        return f"{self.session_id}:{self.id}"

    def receipt(self, conn: Connection) -> Receipt:
        """Return what has become of the message.

        The tables are read in the order in which a message moves through them, so it cannot be missed on its way.
        """
        where = (self.thread.account, self.thread.place, self.source)
        received = receipts.received(conn, inbox.Key(*where, "message"))
        if not (received and received.handled):
            return Receipt(id=self.id, state="accepted")
        if any(pending.mode is not Mode.CONTEXT for _, pending in inputs.from_source(conn, *where)):
            return Receipt(id=self.id, state="waiting")
        read = [message for _, message in messages.from_source(conn, *where) if message.role is not Role.CONTEXT]
        if read:
            return Receipt(id=self.id, state="read", turn_id=read[0].turn_id)
        if inbox.has(conn, inbox.Key(*where, "effect", ANSWER)):
            return Receipt(id=self.id, state="answered")
        return Receipt(id=self.id, state="dropped", notice=receipts.first_notice(conn, self.thread, received.at))

    def at_rest(self, conn: Connection) -> bool:
        """Return whether the message has gone as far as it can for now."""
        must_wait = turns.active(conn, self.session_id) or pauses.paused_by(conn)
        state = self.receipt(conn).state
        if state == "waiting":
            return bool(must_wait)
        return state != "accepted"


async def handled(ctx: Caller, key: inbox.Key) -> None:
    """Wait until the inbox has handled an event, or raise a 503 error.

    After that error the event is still in the inbox, so the client can safely retry only with the same id.
    """
    status = await ctx.watch(
        WEB, lambda conn: receipts.received(conn, key), lambda status: status and status.handled, INTAKE_SECONDS
    )
    if not (status and status.handled):
        raise unavailable("slow", "It is stored, but has had no effect yet. Send it again with the same id.")


async def create_session(ctx: Caller, body: Once) -> Session:
    """Begin a session that only you can see."""
    db = ctx.db
    thread = Thread(WEB, ctx.viewer.place, f"api:{body.id}")
    if not await db.read(sessions.binding, thread):
        await ctx.services.web_channel.say(ctx.viewer.person.id, thread.root, "!new", thread.root)
        await handled(ctx, inbox.Key(WEB, thread.place, thread.root, "message"))
    binding = await db.read(sessions.binding, thread)
    if not binding:
        notice = await db.read(receipts.first_notice, thread, 0)
        raise error(web.HTTPConflict, "refused", notice or "The session of that id is gone. Choose another id.")
    return shown(await visible(ctx, binding.session_id))


async def send_message(ctx: Caller, session_id: str, body: NewMessage, query: Patience) -> Receipt:
    """Ask for something.

    It gets a turn of its own, after any that is under way. `wait` is for that turn's beginning.
    """
    return await say(ctx, session_id, body.id, f"!queue {body.text}", query.wait)


async def steer(ctx: Caller, session_id: str, body: Steer, query: Patience) -> Receipt:
    """Add to the turn that is under way, or begin one if there is none.

    The turn reads it before its next model call. `wait` is for that.
    """
    text = f"!now {body.text}" if body.interrupt else as_words(body.text)
    return await say(ctx, session_id, body.id, text, query.wait)


def as_words(text: str) -> str:
    """Return the text so that it cannot be taken for a command, since a program may pass on what strangers wrote.

    A message that starts with a space is never a command.
    """
    return f" {text}" if text.startswith(("!", "/", "`")) or confirmation.CODE.search(text) else text


async def own_thread(ctx: Caller, session_id: str) -> Thread | None:
    """Return the session's thread if the sender's messages to that thread would reach this session, or else None."""
    thread = (await ctx.db.read(sessions.get, session_id)).thread
    binding = await ctx.db.read(sessions.binding, thread)
    is_own = (thread.account, thread.place) == (WEB, ctx.viewer.place)
    return thread if is_own and binding and binding.session_id == session_id else None


async def say(ctx: Caller, session_id: str, message_id: str, text: str, wait: float) -> Receipt:
    """Send a message to a session, and wait up to `wait` seconds for a turn to read it."""
    await visible(ctx, session_id)
    thread = await own_thread(ctx, session_id)
    if not thread:
        message = "You can write only to your own sessions of the API, and to the current one of your web chat."
        raise error(web.HTTPConflict, "not_writable", message)
    sent = Sent(thread, session_id, message_id)
    await ctx.services.web_channel.say(ctx.viewer.person.id, sent.source, text, thread.root)
    await ctx.watch(WEB, sent.at_rest, bool, INTAKE_SECONDS)
    return await ctx.watch(WEB, sent.receipt, lambda receipt: receipt.state not in ("accepted", "waiting"), wait)


_NOT_WRITABLE = {409: "The session is not one of your own on the web channel."}
OPERATIONS = [
    Operation("POST", "/sessions", create_session, 201, {409: "The bot may not work in your place."}),
    Operation("POST", "/sessions/{session_id}/messages", send_message, 202, _NOT_WRITABLE),
    Operation("POST", "/sessions/{session_id}/steer", steer, 202, _NOT_WRITABLE),
]
