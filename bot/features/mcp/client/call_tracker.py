"""Tracks the calls in progress on one MCP connection, to work out which call a server's question belongs to.

Over stdio and SSE, the older protocol does not say which call caused a question. But a call cannot end while its
question is open, so the question waits until all remaining calls belong to one turn. If that never happens, the
question is cancelled, because nobody may be shown a question that was meant for someone else.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from agent.tools.base import Caller, ToolError

ATTRIBUTION_TIMEOUT_SECONDS = 30.0
"""How long a question waits for the remaining calls to belong to one turn."""
ABANDONED_CALL_SECONDS = 10.0
"""How long after a call was abandoned a question may still come from that call."""


@dataclass(eq=False)
class InFlightCall:
    """One tool call that has been sent to an MCP server and has not ended yet."""

    caller: Caller
    ended: asyncio.Future[bool] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    """Resolved when the call ends: True if the server answered, False if the call was abandoned."""
    started_at: float = field(default_factory=time.monotonic)

    @property
    def turn_key(self) -> object:
        """A value that is equal for calls of the same turn."""
        return self.caller.session.id, self.caller.authors


_CURRENT_CALL: ContextVar[InFlightCall | None] = ContextVar("mcp_call", default=None)


class InFlightCallTracker:
    """Keeps the list of calls in progress on one connection, and finds the calls that may have asked a question."""

    def __init__(self) -> None:
        self.calls: list[InFlightCall] = []
        self._abandoned_until: dict[object, float] = {}

    @contextmanager
    def track(self, caller: Caller) -> Iterator[None]:
        """Count a call as in progress for the duration of the block."""
        call = InFlightCall(caller)
        self.calls.append(call)
        token = _CURRENT_CALL.set(call)
        answered = False
        try:
            yield
            answered = True
        except ToolError:
            answered = True
            raise
        finally:
            _CURRENT_CALL.reset(token)
            self.calls.remove(call)
            call.ended.set_result(answered)
            self._forget_expired()
            if not answered:
                self._abandoned_until[call.turn_key] = time.monotonic() + ABANDONED_CALL_SECONDS

    async def find_asking_calls(self) -> list[InFlightCall]:
        """Return the calls that the current question may come from, all of one turn, or none if that is uncertain."""
        if own_call := _CURRENT_CALL.get():
            return [] if own_call.ended.done() else [own_call]
        candidates = list(self.calls)
        deadline = time.monotonic() + ATTRIBUTION_TIMEOUT_SECONDS
        self._forget_expired()
        abandoned_turns = set(self._abandoned_until)
        while running := [call for call in candidates if not call.ended.done()]:
            abandoned_turns |= {call.turn_key for call in candidates if call.ended.done() and not call.ended.result()}
            running_turns = {call.turn_key for call in running}
            if len(running_turns) == 1:
                return running if abandoned_turns <= running_turns else []
            if time.monotonic() >= deadline:
                break
            endings = [call.ended for call in running]
            await asyncio.wait(endings, timeout=deadline - time.monotonic(), return_when=asyncio.FIRST_COMPLETED)
        return []

    def _forget_expired(self) -> None:
        now = time.monotonic()
        self._abandoned_until = {turn: until for turn, until in self._abandoned_until.items() if until > now}
