"""Finds whose call a server's question belongs to.

Over stdio and SSE, the older protocol does not say. But a call can't end while its question is open, so the question
waits until the calls that are left are all of one turn. Where that never happens it is cancelled: nobody else's
question may reach a person.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from agent.tools.contract import Caller, ToolError

PATIENCE_SECONDS = 30.0
ECHO_SECONDS = 10.0
"""For how long after a call was abandoned a question may still be that call's."""


@dataclass(eq=False)
class Flight:
    caller: Caller
    ended: asyncio.Future[bool] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    """Whether the server has answered it."""
    began: float = field(default_factory=time.monotonic)

    @property
    def turn(self) -> object:
        return self.caller.session.id, self.caller.authors


_CURRENT: ContextVar[Flight | None] = ContextVar("flight", default=None)


class Callers:
    def __init__(self) -> None:
        self.flights: list[Flight] = []
        self._abandoned: dict[object, float] = {}

    @contextmanager
    def calling(self, caller: Caller) -> Iterator[None]:
        self.flights.append(flight := Flight(caller))
        token, answered = _CURRENT.set(flight), False
        try:
            yield
            answered = True
        except ToolError:
            answered = True
            raise
        finally:
            _CURRENT.reset(token)
            self.flights.remove(flight)
            flight.ended.set_result(answered)
            self._abandoned = {turn: at for turn, at in self._abandoned.items() if at > time.monotonic()}
            if not answered:
                self._abandoned[flight.turn] = time.monotonic() + ECHO_SECONDS

    async def askers(self) -> list[Flight]:
        """The calls that it may be from, all of one turn. Empty if that can't be told."""
        if own := _CURRENT.get():
            return [] if own.ended.done() else [own]
        suspects, deadline = list(self.flights), time.monotonic() + PATIENCE_SECONDS
        ghosts = {turn for turn, until in self._abandoned.items() if until > time.monotonic()}
        while left := [each for each in suspects if not each.ended.done()]:
            ghosts |= {each.turn for each in suspects if each.ended.done() and not each.ended.result()}
            turns = {each.turn for each in left}
            if len(turns) == 1:
                return left if ghosts <= turns else []
            if time.monotonic() >= deadline:
                break
            endings = [each.ended for each in left]
            await asyncio.wait(endings, timeout=deadline - time.monotonic(), return_when=asyncio.FIRST_COMPLETED)
        return []
