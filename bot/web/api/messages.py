"""The API operations that create sessions and send messages to them, through the inbox.

Each such session is a thread in the sender's own place on the web channel.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from aiohttp import web
from pydantic import AfterValidator, Field
from sqlalchemy import Connection

from bot.config.accounts import WEB_ACCOUNT
from bot.inbound.actions.edits import ANSWER_EFFECT
from bot.runtime.command_registry import CommandRegistry
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import PUBLISH_DOCSTRING, ApiModel, Once, WaitQuery
from bot.web.api.sessions import Session, require_visible_session, to_session_schema
from bot.web.chat import MAX_MESSAGE_CHARS
from bot.web.errors import json_error, unavailable_error
from storage.queries import inbox, inputs, messages, pauses, sessions, turns
from storage.records import InputMode, MessageRole, Thread
from storage.reports import receipts

INBOX_TIMEOUT_SECONDS = 10.0
"""How long a request waits for the inbox to handle its event. That normally takes a moment."""


def _strip_nonblank(text: str) -> str:
    if not text.strip():
        raise ValueError("it holds only white space")
    return text.strip()


class NewMessage(Once):
    """The request body that sends a message to a session."""

    text: Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARS), AfterValidator(_strip_nonblank)]
    """It is never taken for a chat command."""


class Steer(NewMessage):
    """The request body that adds a message to the running turn."""

    interrupt: bool = False
    """Whether to cancel the model's stream and the running tools, as `!now` does."""


class Receipt(ApiModel):
    """What has become of a message so far."""

    model_config = PUBLISH_DOCSTRING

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
class SentApiMessage:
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
        received = receipts.inbox_status(conn, inbox.InboxKey(*where, "message"))
        if not (received and received.handled):
            return Receipt(id=self.id, state="accepted")
        if any(pending.mode is not InputMode.CONTEXT for _, pending in inputs.from_source(conn, *where)):
            return Receipt(id=self.id, state="waiting")
        read = [message for _, message in messages.from_source(conn, *where) if message.role is not MessageRole.CONTEXT]
        if read:
            return Receipt(id=self.id, state="read", turn_id=read[0].turn_id)
        if inbox.has(conn, inbox.InboxKey(*where, "effect", ANSWER_EFFECT)):
            return Receipt(id=self.id, state="answered")
        return Receipt(id=self.id, state="dropped", notice=receipts.first_notice(conn, self.thread, received.at))

    def has_settled(self, conn: Connection) -> bool:
        """Return whether the message has gone as far as it can for now."""
        must_wait = turns.active(conn, self.session_id) or pauses.paused_by(conn)
        state = self.receipt(conn).state
        if state == "waiting":
            return bool(must_wait)
        return state != "accepted"


async def wait_until_handled(ctx: ApiContext, key: inbox.InboxKey) -> None:
    """Wait until the inbox has handled an event, or raise a 503 error.

    After that error the event is still in the inbox, so the client can safely retry only with the same id.
    """
    status = await ctx.poll_until(
        WEB_ACCOUNT,
        lambda conn: receipts.inbox_status(conn, key),
        lambda status: status and status.handled,
        INBOX_TIMEOUT_SECONDS,
    )
    if not (status and status.handled):
        raise unavailable_error("slow", "It is stored, but has had no effect yet. Send it again with the same id.")


async def create_session(ctx: ApiContext, body: Once) -> Session:
    """Begin a session that only you can see."""
    db = ctx.db
    thread = Thread(WEB_ACCOUNT, ctx.principal.place, f"api:{body.id}")
    if not await db.read(sessions.get_binding, thread):
        await ctx.services.web_channel.submit_message(ctx.principal.person.id, thread.root, "!new", thread.root)
        await wait_until_handled(ctx, inbox.InboxKey(WEB_ACCOUNT, thread.place, thread.root, "message"))
    binding = await db.read(sessions.get_binding, thread)
    if not binding:
        notice = await db.read(receipts.first_notice, thread, 0)
        raise json_error(web.HTTPConflict, "refused", notice or "The session of that id is gone. Choose another id.")
    return to_session_schema(await require_visible_session(ctx, binding.session_id))


async def send_message(ctx: ApiContext, session_id: str, body: NewMessage, query: WaitQuery) -> Receipt:
    """Ask for something.

    It gets a turn of its own, after any that is under way. `wait` is for that turn's beginning.
    """
    return await submit_message(ctx, session_id, body.id, f"!queue {body.text}", query.wait)


async def steer(ctx: ApiContext, session_id: str, body: Steer, query: WaitQuery) -> Receipt:
    """Add to the turn that is under way, or begin one if there is none.

    The turn reads it before its next model call. `wait` is for that.
    """
    text = f"!now {body.text}" if body.interrupt else as_plain_text(ctx.services.commands, body.text)
    return await submit_message(ctx, session_id, body.id, text, query.wait)


def as_plain_text(commands: CommandRegistry, text: str) -> str:
    """Return the text so that it cannot be taken for a command, since a program may pass on what strangers wrote.

    A message that starts with a space is never a command.
    """
    return f" {text}" if text.startswith(("!", "/", "`")) or commands.is_command(text) else text


async def writable_thread(ctx: ApiContext, session_id: str) -> Thread | None:
    """Return the session's thread if the sender's messages to that thread would reach this session, or else None."""
    thread = (await ctx.db.read(sessions.get, session_id)).thread
    binding = await ctx.db.read(sessions.get_binding, thread)
    is_own = (thread.account, thread.place) == (WEB_ACCOUNT, ctx.principal.place)
    return thread if is_own and binding and binding.session_id == session_id else None


async def submit_message(ctx: ApiContext, session_id: str, message_id: str, text: str, wait: float) -> Receipt:
    """Send a message to a session, and wait up to `wait` seconds for a turn to read it."""
    await require_visible_session(ctx, session_id)
    thread = await writable_thread(ctx, session_id)
    if not thread:
        message = "You can write only to your own sessions of the API, and to the current one of your web chat."
        raise json_error(web.HTTPConflict, "not_writable", message)
    sent = SentApiMessage(thread, session_id, message_id)
    await ctx.services.web_channel.submit_message(ctx.principal.person.id, sent.source, text, thread.root)
    await ctx.poll_until(WEB_ACCOUNT, sent.has_settled, bool, INBOX_TIMEOUT_SECONDS)
    return await ctx.poll_until(WEB_ACCOUNT, sent.receipt, _is_final, wait)


def _is_final(receipt: Receipt) -> bool:
    return receipt.state not in ("accepted", "waiting")


_NOT_WRITABLE = {409: "The session is not one of your own on the web channel."}
OPERATIONS = [
    ApiOperation("POST", "/sessions", create_session, 201, {409: "The bot may not work in your place."}),
    ApiOperation("POST", "/sessions/{session_id}/messages", send_message, 202, _NOT_WRITABLE),
    ApiOperation("POST", "/sessions/{session_id}/steer", steer, 202, _NOT_WRITABLE),
]
