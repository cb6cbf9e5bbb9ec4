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

from agent.permissions.approvals import prompt_texts
from agent.util import formatting
from bot.config.accounts import WEB_ACCOUNT
from bot.features.gateways import store
from bot.features.gateways.base import require_bearer
from bot.features.gateways.request_status import STOP_EFFECT, GatewayRequest, GatewayRequestStatus, read_request_status
from bot.inbound.actions.gateway_messages import REFUSED_EFFECT
from bot.inbound.stored_inbox import GATEWAY_MESSAGE_KIND
from bot.web.api import events
from bot.web.api.messages import INBOX_TIMEOUT_SECONDS, as_plain_text, wait_until_handled
from bot.web.api.operations import ApiContext
from bot.web.chat import MAX_MESSAGE_CHARS
from bot.web.errors import json_error, unavailable_error
from channels.web import GatewayMessage
from storage.queries import inbox, inputs, sessions
from storage.records import UserPrompt
from storage.reports import receipts

ID_PATTERN = "[A-Za-z0-9_-]{1,64}"
"""The form of a conversation's id and of a message's id."""


def digest(*parts: object) -> str:
    """Return a short, stable hash of JSON values, for use as an id."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def validate_text(text: str) -> str:
    """Return the text stripped, or raise a 400 error if it is empty or too long."""
    if not 0 < len(text.strip()) <= MAX_MESSAGE_CHARS:
        raise json_error(web.HTTPBadRequest, "invalid", f"A message needs from 1 to {MAX_MESSAGE_CHARS:,} characters.")
    return text.strip()


@dataclass(frozen=True)
class GatewayService:
    """Makes and tracks the requests of one authenticated client to one agent.

    Requests go through the inbox like chat messages. Nothing is kept in memory, so any replica can go on with one.
    """

    ctx: ApiContext
    protocol: str
    agent: str

    def request_for(self, conversation: str, message: str) -> GatewayRequest:
        """Return the request that a client's message id stands for.

        The same id gives the same request again, also for a message that begins a conversation.
        """
        conversation = conversation or digest("conversation", message)
        if not re.fullmatch(ID_PATTERN, conversation):
            raise json_error(web.HTTPBadRequest, "invalid", "A conversation's id is up to 64 letters, digits, - and _.")
        return self.parse_request_id(f"{conversation}.{digest(message)}")

    def parse_request_id(self, request_id: str) -> GatewayRequest:
        """Return the request with this id, whether or not it exists. Raises a 404 error if the id is malformed."""
        parts = re.fullmatch(rf"({ID_PATTERN})\.({ID_PATTERN})", request_id)
        if not parts:
            raise _no_request_error()
        return GatewayRequest(self.ctx.principal.place, self._scope, parts[1], parts[2])

    @property
    def _scope(self) -> str:
        return f"{self.protocol}:{self.agent}"

    def read_status(self, conn: Connection, request: GatewayRequest) -> GatewayRequestStatus | None:
        return read_request_status(conn, self.ctx.principal.scope, request)

    async def require_status(self, request: GatewayRequest) -> GatewayRequestStatus:
        """Return a request's status, or raise a 404 error if there is no such request."""
        status = await self.ctx.db.read(self.read_status, request)
        if not status:
            raise _no_request_error()
        return status

    def latest_requests(
        self, conn: Connection, conversation: str, limit: int
    ) -> list[tuple[GatewayRequest, GatewayRequestStatus]]:
        """Return the newest requests with their status: those of one conversation, or of all if it is empty."""
        if conversation and not re.fullmatch(ID_PATTERN, conversation):
            return []
        prefix = f"{self._scope}:{conversation}." if conversation else f"{self._scope}:"
        event_ids = store.latest_event_ids(
            conn, WEB_ACCOUNT, self.ctx.principal.place, GATEWAY_MESSAGE_KIND, prefix, limit
        )
        request_ids = [event_id.removeprefix(f"{self._scope}:") for event_id in event_ids]
        requests = [self.parse_request_id(request_id) for request_id in request_ids if ":" not in request_id]
        return [(request, status) for request in requests if (status := self.read_status(conn, request))]

    async def ask(self, request: GatewayRequest, text: str, history: Sequence[tuple[str, str]] = ()) -> None:
        """Submit a request, unless it already exists. It gets its own turn, after any that its conversation has."""
        services = self.ctx.services
        message = self._inbox_message(request, text)
        if await services.db.read(self.read_status, request):
            return
        if await services.db.read(services.backlog.waiting_if_full, time.time()):
            raise unavailable_error(
                "backlog", "Too many requests are waiting. This one was not taken, so send it again."
            )
        await services.web_channel.inbox.accept([replace(message, history=tuple(history))])

    async def answer(self, request: GatewayRequest, message_id: str, text: str) -> None:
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
        await wait_until_handled(self.ctx, reply.key)
        was_refused = await db.read(inbox.has, reply.effect_key(REFUSED_EFFECT))
        received = await db.read(receipts.inbox_status, reply.key) if was_refused else None
        if received:
            reason = await db.read(receipts.first_notice, request.thread, received.at)
            raise json_error(web.HTTPConflict, "refused", reason)

    async def _require_question(self, request: GatewayRequest) -> UserPrompt:
        status = await self.require_status(request)
        if not status.question:
            reason = "Words decide no approval." if status.prompts else f"It is {status.state}."
            raise json_error(web.HTTPConflict, "no_question", f"That request has no open question. {reason}")
        return status.question

    def _inbox_message(self, request: GatewayRequest, text: str) -> GatewayMessage:
        return GatewayMessage(
            place=request.place,
            thread=request.thread.root,
            message=request.key.message,
            sender=self.ctx.principal.person.id,
            text=as_plain_text(self.ctx.services.commands, validate_text(text)),
            direct=True,
            agent=self.agent,
        )

    async def follow(self, request: GatewayRequest) -> AsyncGenerator[GatewayRequestStatus, None]:
        """Yield the request's status at least once a second, changed or not, until it is final."""
        checked_at = time.monotonic()
        async with aclosing(self.ctx.poll_ticks(WEB_ACCOUNT)) as ticks:
            async for _ in ticks:
                if time.monotonic() - checked_at >= events.KEEPALIVE_SECONDS:
                    # A turn can take days, and the token can be revoked meanwhile.
                    await require_bearer(self.ctx.auth, self.ctx.request)
                    checked_at = time.monotonic()
                status = await self.require_status(request)
                yield status
                if status.state.is_final:
                    return

    async def wait(
        self,
        request: GatewayRequest,
        seconds: float = math.inf,
        is_done: Callable[[GatewayRequestStatus], object] = attrgetter("prompts"),
    ) -> GatewayRequestStatus:
        """Return the status once it is final, the time is up, or `is_done` holds: by default, when a prompt is open."""
        deadline = time.monotonic() + seconds
        async with aclosing(self.follow(request)) as statuses:
            async for status in statuses:
                if is_done(status) or time.monotonic() >= deadline:
                    break
        return status

    async def stop(self, request: GatewayRequest) -> GatewayRequestStatus:
        """Stop a request, and return its status.

        A running request is stopped as by `!stop`, together with those queued behind it. A queued one is only
        withdrawn.
        """
        await self.require_status(request)
        await self.ctx.db.write(self._stop, request, time.time())
        return await self.wait(request, INBOX_TIMEOUT_SECONDS, lambda _: False)

    def _stop(self, conn: Connection, request: GatewayRequest, now: float) -> None:
        if store.cancel_event(conn, request.key):
            return
        binding = sessions.get_binding(conn, request.thread)
        if not binding:
            return
        session = sessions.lock(conn, binding.session_id)
        status = self.read_status(conn, request)
        if not status or status.state.is_final:
            return
        if status.turns:
            inbox.add(conn, request.effect_key(STOP_EFFECT), None, now)
            self.ctx.services.stops.stop_session(conn, session, self.ctx.principal.person, now)
        for _, pending in inputs.from_source(conn, WEB_ACCOUNT, request.place, request.key.message):
            inputs.remove(conn, pending.id)

    def describe_prompts(self, status: GatewayRequestStatus) -> str:
        """Return the text that tells a client what a request waits for.

        If a question is open, only that is given, because the client can answer it.
        """
        if question := status.question:
            return next(text for prompt, text in status.prompts if prompt is question)
        page = f"{self.ctx.services.config.url}/prompts"
        descriptions = []
        for prompt, text in status.prompts:
            deciders = formatting.escape_markdown(prompt_texts.describe_deciders(prompt))
            descriptions.append(f"{text}\n\nFor {deciders} to decide at {page} (prompt `{prompt.id}`).")
        return formatting.paragraphs(*descriptions)


def _no_request_error() -> web.HTTPError:
    return json_error(web.HTTPNotFound, "no_request", "You have no request of that id with this agent.")
