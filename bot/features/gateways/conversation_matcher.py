"""Matches OpenAI chat completion requests, which have no ids, to earlier requests and conversations.

A retry is recognised by its messages, and a conversation by the answer that it was last given. Both are remembered as
keys in the inbox, under a digest of the messages.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from bot.config.accounts import WEB_ACCOUNT
from bot.features.gateways import store
from bot.features.gateways.request_status import GatewayRequest, State
from bot.features.gateways.service import GatewayService, digest
from storage.queries import inbox
from storage.schema.columns import new_id

RETRY_SECONDS = 900.0
"""How long after its end an answer is reused for a retry. The official client waits ten minutes before it retries."""


@dataclass(frozen=True)
class MatchedRequest:
    """The gateway request that a chat completion request belongs to. Its text form is stored in inbox keys."""

    request: GatewayRequest
    answer_id: str = ""
    """An id for the last message, if that message answers the request's question instead of being a new request."""
    shown_chars: int = 0
    """How much of the request's text the client had received before that question."""

    def __str__(self) -> str:
        return f"{self.request.id} {self.answer_id} {self.shown_chars}"


@dataclass(frozen=True)
class ConversationMatcher:
    """Decides whether one chat completion request is a retry, continues a conversation, or begins a new one."""

    service: GatewayService
    messages: Sequence[tuple[str, str]]
    idempotency_key: str
    is_retry: bool
    """Whether the client says that it has sent this request before."""

    def match(self, conn: Connection, now: float) -> MatchedRequest:
        """Return the earlier request that this one repeats, or else record and return a new one."""
        last = store.latest_revision(conn, self._request_key("asked"))
        if last and self._repeats(conn, self._parse(last), now):
            return self._parse(last)
        # Of identical requests that arrive together, only one can add this key. The other waits for the first one's
        # commit, and then takes the same match.
        is_first = inbox.add(conn, self._request_key("asked after", last), None, now)
        if not is_first:
            newer = store.latest_revision(conn, self._request_key("asked"))
            if newer not in ("", last):
                return self._parse(newer)
        matched = self._continue_conversation(conn, now) or MatchedRequest(self.service.request_for("", new_id()))
        inbox.add(conn, self._request_key("asked", str(matched)), None, now)
        return matched

    def settle(self, conn: Connection, matched: MatchedRequest, answer: str | None, now: float) -> None:
        """Record that the client is about to get its outcome. From now on, the same messages are a new request."""
        inbox.add(conn, self._request_key("settled", str(matched)), None, now)
        if answer is not None:
            history = [*self.messages, ("assistant", answer.strip())]
            inbox.add(conn, self._key("answered", history, str(matched)), None, now)

    def _continue_conversation(self, conn: Connection, now: float) -> MatchedRequest | None:
        """Return a match in the conversation whose last answer ends this request's history, if there is one.

        Only one message may continue from an answer. A second message is an edit, and gets a session without the first.
        """
        earlier = store.latest_revision(conn, self._key("answered", self.messages[:-1]))
        if not earlier:
            return None
        request = self._parse(earlier).request
        status = self.service.read_status(conn, request)
        if not (status and status.turns):
            return None
        if not inbox.add(conn, self._key("continued", earlier), None, now):
            return None
        if status.question:
            return MatchedRequest(request, new_id(), len(status.streamed_text))
        return MatchedRequest(self.service.request_for(request.conversation, new_id()))

    def _repeats(self, conn: Connection, earlier: MatchedRequest, now: float) -> bool:
        """Return whether this request is a retry of an earlier one that had the same messages."""
        status = self.service.read_status(conn, earlier.request)
        is_settled = inbox.has(conn, self._request_key("settled", str(earlier)))
        if not status:
            return not is_settled  # The earlier request is on its way into the inbox, or was not accepted.
        if status.state is State.REFUSED:
            return False
        if self.idempotency_key:
            return True
        is_recent = not status.state.is_final or now < status.at + RETRY_SECONDS
        return is_recent and (self.is_retry or not is_settled)

    def _parse(self, stored: str) -> MatchedRequest:
        request_id, answer_id, shown_chars = stored.split(" ")
        return MatchedRequest(self.service.parse_request_id(request_id), answer_id, int(shown_chars))

    def _request_key(self, kind: str, revision: str = "") -> inbox.InboxKey:
        return self._key(kind, [self.idempotency_key, self.messages], revision)

    def _key(self, kind: str, subject: object, revision: str = "") -> inbox.InboxKey:
        return inbox.InboxKey(
            WEB_ACCOUNT, self.service.ctx.principal.place, digest(self.service.agent, subject), kind, revision
        )
