"""The protocol-independent part of a gateway: ask an agent, answer its question, follow its work, and stop it."""

import hashlib
import json
import math
import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from operator import attrgetter

from aiohttp import web
from sqlalchemy import Connection

from agent import wording
from agent.permissions import phrasing
from bot.accounts import WEB
from bot.bridge.arrivals import PETITION
from bot.bridge.petitions import REFUSED
from bot.http.api import events
from bot.http.api.operations import Caller
from bot.http.api.sending import INTAKE_SECONDS, as_words, handled
from bot.http.api.stopping import stop_session
from bot.http.chat import MAX_MESSAGE_CHARS
from bot.http.errors import error, unavailable
from bot.http.fronts.front import bearer
from bot.http.fronts.standing import STOP, Exchange, Standing, standing
from channels.web import Petition
from storage import exchanges, inbox, inputs, receipts, sessions
from storage.records import Prompt

WORD = "[A-Za-z0-9_-]{1,64}"
"""The form of a conversation's id and of a message's id."""


def digest(*parts: object) -> str:
    """Return a short, stable hash of JSON values, for use as an id."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def checked(text: str) -> str:
    """Return the text stripped, or raise a 400 error if it is empty or too long."""
    if not 0 < len(text.strip()) <= MAX_MESSAGE_CHARS:
        raise error(web.HTTPBadRequest, "invalid", f"A message needs from 1 to {MAX_MESSAGE_CHARS:,} characters.")
    return text.strip()


@dataclass(frozen=True)
class Porter:
    """Makes and tracks the requests of one authenticated client to one agent.

    Requests go through the inbox like chat messages. Nothing is kept in memory, so any replica can go on with one.
    """

    ctx: Caller
    protocol: str
    agent: str

    def exchange(self, conversation: str, message: str) -> Exchange:
        """Return the request that a client's message id stands for.

        The same id gives the same request again, also for a message that begins a conversation.
        """
        conversation = conversation or digest("conversation", message)
        if not re.fullmatch(WORD, conversation):
            raise error(web.HTTPBadRequest, "invalid", "A conversation's id is up to 64 letters, digits, - and _.")
        return self.named(f"{conversation}.{digest(message)}")

    def named(self, request_id: str) -> Exchange:
        """Return the request with this id, whether or not it exists. Raises a 404 error if the id is malformed."""
        parts = re.fullmatch(rf"({WORD})\.({WORD})", request_id)
        if not parts:
            raise _no_request_error()
        return Exchange(self.ctx.viewer.place, self._scope, parts[1], parts[2])

    @property
    def _scope(self) -> str:
        return f"{self.protocol}:{self.agent}"

    def read(self, conn: Connection, request: Exchange) -> Standing | None:
        return standing(conn, self.ctx.viewer.scope, request)

    async def look(self, request: Exchange) -> Standing:
        """Return a request's status, or raise a 404 error if there is no such request."""
        status = await self.ctx.db.read(self.read, request)
        if not status:
            raise _no_request_error()
        return status

    def latest(self, conn: Connection, conversation: str, limit: int) -> list[tuple[Exchange, Standing]]:
        """Return the newest requests with their status: those of one conversation, or of all if it is empty."""
        if conversation and not re.fullmatch(WORD, conversation):
            return []
        prefix = f"{self._scope}:{conversation}." if conversation else f"{self._scope}:"
        event_ids = exchanges.latest_events(conn, WEB, self.ctx.viewer.place, PETITION, prefix, limit)
        request_ids = [event_id.removeprefix(f"{self._scope}:") for event_id in event_ids]
        requests = [self.named(request_id) for request_id in request_ids if ":" not in request_id]
        return [(request, status) for request in requests if (status := self.read(conn, request))]

    async def ask(self, request: Exchange, text: str, history: Sequence[tuple[str, str]] = ()) -> None:
        """Submit a request, unless it already exists. It gets its own turn, after any that its conversation has."""
        services = self.ctx.services
        message = self._inbox_message(request, text)
        if await services.db.read(self.read, request):
            return
        if await services.db.read(services.backlog.excess, time.time()):
            raise unavailable("backlog", "Too many requests are waiting. This one was not taken, so send it again.")
        await services.web_channel.inbox.accept([replace(message, history=tuple(history))])

    async def answer(self, request: Exchange, message_id: str, text: str) -> None:
        """Answer the request's open question.

        The inbox key holds the client's message id, and not the question's id. So sending the same answer again
        cannot answer the next question.
        """
        db = self.ctx.db
        reply = replace(request, scope=f"answer:{request.scope}", message=digest(message_id))
        message = replace(self._inbox_message(request, text), message=reply.key.message)
        if not await db.read(inbox.has, reply.key):
            question = await self._require_question(request)
            await self.ctx.services.web_channel.inbox.accept([replace(message, answers=question.id)])
        await handled(self.ctx, reply.key)
        was_refused = await db.read(inbox.has, reply.effect(REFUSED))
        received = await db.read(receipts.received, reply.key) if was_refused else None
        if received:
            reason = await db.read(receipts.first_notice, request.thread, received.at)
            raise error(web.HTTPConflict, "refused", reason)

    async def _require_question(self, request: Exchange) -> Prompt:
        status = await self.look(request)
        if not status.question:
            reason = "Words decide no approval." if status.prompts else f"It is {status.state}."
            raise error(web.HTTPConflict, "no_question", f"That request has no open question. {reason}")
        return status.question

    def _inbox_message(self, request: Exchange, text: str) -> Petition:
        return Petition(
            request.place,
            request.thread.root,
            request.key.message,
            self.ctx.viewer.person.id,
            as_words(checked(text)),
            direct=True,
            agent=self.agent,
        )

    async def follow(self, request: Exchange) -> AsyncGenerator[Standing, None]:
        """Yield the request's status at least once a second, changed or not, until it is final."""
        checked_at = time.monotonic()
        async with aclosing(self.ctx.looks(WEB)) as ticks:
            async for _ in ticks:
                if time.monotonic() - checked_at >= events.KEEPALIVE_SECONDS:
                    # A turn can take days, and the token can be revoked meanwhile.
                    await bearer(self.ctx.auth, self.ctx.request)
                    checked_at = time.monotonic()
                status = await self.look(request)
                yield status
                if status.state.over:
                    return

    async def wait(
        self,
        request: Exchange,
        seconds: float = math.inf,
        is_done: Callable[[Standing], object] = attrgetter("prompts"),
    ) -> Standing:
        """Return the status once it is final, the time is up, or `is_done` holds: by default, when a prompt is open."""
        deadline = time.monotonic() + seconds
        async with aclosing(self.follow(request)) as statuses:
            async for status in statuses:
                if is_done(status) or time.monotonic() >= deadline:
                    break
        return status

    async def stop(self, request: Exchange) -> Standing:
        """Stop a request, and return its status.

        A running request is stopped as by `!stop`, together with those queued behind it. A queued one is only
        withdrawn.
        """
        await self.look(request)
        await self.ctx.db.write(self._stop, request, time.time())
        return await self.wait(request, INTAKE_SECONDS, lambda _: False)

    def _stop(self, conn: Connection, request: Exchange, now: float) -> None:
        if exchanges.cancel(conn, request.key):
            return
        binding = sessions.binding(conn, request.thread)
        if not binding:
            return
        session = sessions.lock(conn, binding.session_id)
        status = self.read(conn, request)
        if not status or status.state.over:
            return
        if status.turns:
            inbox.add(conn, request.effect(STOP), None, now)
            stop_session(conn, self.ctx.app.services, session, self.ctx.viewer.person, now)
        for _, pending in inputs.from_source(conn, WEB, request.place, request.key.message):
            inputs.remove(conn, pending.id)

    def asked(self, status: Standing) -> str:
        """Return the text that tells a client what a request waits for.

        If a question is open, only that is given, because the client can answer it.
        """
        if question := status.question:
            return next(text for prompt, text in status.prompts if prompt is question)
        page = f"{self.ctx.services.config.url}/prompts"
        return wording.paragraphs(
            *(
                f"{text}\n\nFor {wording.escape(phrasing.deciders(prompt))} to decide at {page} (prompt `{prompt.id}`)."
                for prompt, text in status.prompts
            )
        )


def _no_request_error() -> web.HTTPError:
    return error(web.HTTPNotFound, "no_request", "You have no request of that id with this agent.")
