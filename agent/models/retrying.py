"""Retries a model for a few seconds after a temporary fault, and then tries its fallbacks.

A longer wait is the turn's job: see `agent.outages`.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from agent.duration import spoken
from agent.models.asking_again import usable_answer
from agent.models.contract import Answer, Deltas, Fault, ModelError, Overflow, Request
from agent.models.quoting import unquoted
from agent.models.served import ServedModel

log = structlog.get_logger()

MOST_DETAIL_CHARS = 500
PAUSES = (0.5, 1.0, 2.0)
LONGEST_PAUSE = 3.0
"""The longest `Retry-After` that is waited out here, if the caller can wait by itself."""
LONGEST_WAIT = 60.0
"""The same for a caller that can't, such as a summary."""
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
        """If all models fail and any of them may come back, the error is that of the soonest one."""
        errors: list[ModelError] = []
        for model in self.models:
            # With nothing else left to try, a model that is resting is still worth asking.
            if not (model.breaker.admits(time.monotonic()) or model is self.models[-1]):
                errors.append(ModelError("The model's server keeps failing. Try again later.", fault=Fault.DOWN))
                continue
            try:
                return await self._with_retries(model, request, deltas)
            except Overflow:
                raise
            except ModelError as error:
                errors.append(error)
        raise min(errors, key=lambda error: (not error.is_outage, error.wait or 0))

    async def _with_retries(self, model: ServedModel, request: Request, deltas: Deltas) -> Answer:
        pauses = list(PAUSES)
        while True:
            await _wait_as_told(model, LONGEST_PAUSE if request.can_wait else LONGEST_WAIT)
            try:
                answer = await usable_answer(model, request, deltas)
            except ModelError as error:
                deltas.clear()
                await _record_failure(model, request, error)
                # A stall has cost a long wait already.
                left_to_caller = request.has_waited or (request.can_wait and error.fault is Fault.STALLED)
                passed_over = model.breaker.tripped and model is not self.models[-1]
                if not (error.fault and pauses) or passed_over or (left_to_caller and error.is_outage):
                    raise
                pause = pauses.pop(0)
                if error.fault is Fault.STALLED:
                    pauses.clear()
                if error.wait is None:
                    await asyncio.sleep(pause * random.uniform(0.75, 1.25))
            else:
                model.breaker.succeeded()
                return answer


async def _wait_as_told(model: ServedModel, longest: float) -> None:
    """Wait until the time that the server has named. Raises if that is more than `longest` seconds away."""
    if (wait := model.breaker.told_to_wait_until - time.monotonic()) > longest:
        fault = model.breaker.told_to_wait_for
        problem = "is not available" if fault is Fault.DOWN else "is over its rate limit"
        raise ModelError(f"The model's server {problem}. Try again in {spoken(round(wait))}.", fault=fault, wait=wait)
    if wait > 0:
        await asyncio.sleep(wait)


async def _record_failure(model: ServedModel, request: Request, error: ModelError) -> None:
    """Tell the model's breaker and the log."""
    breaker = model.breaker
    if error.fault and error.is_outage and error.wait is not None:
        error.wait = min(error.wait, LONGEST_HOLD)
        breaker.told_to_wait_until = time.monotonic() + error.wait
        breaker.told_to_wait_for = error.fault
    elif error.is_outage and error.fault is not Fault.CROWDED:
        breaker.failed(time.monotonic())
    if breaker.tripped:
        model.upstream.check_soon()
    detail = error.detail[:MOST_DETAIL_CHARS]
    said = await asyncio.to_thread(unquoted, detail, request)
    log.warning("a model call failed", model=model.label, cause=str(error), said=said, detail=detail)
