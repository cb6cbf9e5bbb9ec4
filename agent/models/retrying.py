"""Tries a model again after a passing fault, and then its fallbacks."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from agent.duration import spoken
from agent.models.contract import Answer, Deltas, ModelError, Overflow, Request
from agent.models.deadlines import TimedOut
from agent.models.quoting import unquoted
from agent.models.served import ServedModel

log = structlog.get_logger()

MOST_DETAIL_CHARS = 500
PAUSES = (0.5, 1.0, 2.0)
LONGEST_WAIT = 60.0
LONGEST_HOLD = 900.0
"""A longer `Retry-After` than this is not believed."""


@dataclass(frozen=True)
class Retrying:
    models: Sequence[ServedModel]

    @property
    def label(self) -> str:
        return self.models[0].label

    @property
    def window(self) -> int | None:
        return self.models[0].window

    async def answer(self, request: Request, deltas: Deltas) -> Answer:
        errors: list[ModelError] = []
        for model in self.models:
            # With nothing else left to try, a model that is resting is still worth asking.
            if model.breaker.admits(time.monotonic()) or model is self.models[-1]:
                try:
                    return await self._persist(model, request, deltas)
                except Overflow:
                    raise
                except ModelError as error:
                    errors.append(error)
        raise errors[0]

    async def _persist(self, model: ServedModel, request: Request, deltas: Deltas) -> Answer:
        breaker, pauses = model.breaker, list(PAUSES)
        while True:
            if (wait := breaker.told_to_wait_until - time.monotonic()) > LONGEST_WAIT:
                raise ModelError(f"The model's server is over its rate limit. Try again in {spoken(round(wait))}.")
            if wait > 0:
                await asyncio.sleep(wait)
            try:
                answer = await model.answer(request, deltas)
            except ModelError as error:
                deltas.clear()
                if error.passing and error.wait is not None:
                    breaker.told_to_wait_until = time.monotonic() + min(error.wait, LONGEST_HOLD)
                elif error.passing:
                    breaker.failed(time.monotonic())
                if breaker.tripped:
                    model.upstream.check_soon()
                detail = error.detail[:MOST_DETAIL_CHARS]
                said = await asyncio.to_thread(unquoted, detail, request)
                log.warning("a model call failed", model=model.label, cause=str(error), said=said, detail=detail)
                # With no fallback, giving up early would only turn a short outage into failed turns.
                if not (error.passing and pauses) or (breaker.tripped and model is not self.models[-1]):
                    raise
                pause = pauses.pop(0)
                if isinstance(error, TimedOut):
                    pauses.clear()  # It has cost a long wait already.
                if error.wait is None:
                    await asyncio.sleep(pause * random.uniform(0.75, 1.25))
            else:
                breaker.succeeded()
                return answer
