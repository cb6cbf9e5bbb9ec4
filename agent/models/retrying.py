"""Tries a model again after a passing fault, and then its fallbacks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from agent.models.contract import Answer, Deltas, Model, ModelError, Request

log = structlog.get_logger()

LONGEST_WAIT = 60.0


@dataclass(frozen=True)
class Retrying:
    models: Sequence[Model]
    pauses: Sequence[float] = (0.5, 1, 2)

    @property
    def label(self) -> str:
        return self.models[0].label

    async def answer(self, request: Request, deltas: Deltas) -> Answer:
        errors = []
        for model in self.models:
            for pause in (*self.pauses, None):
                try:
                    return await model.answer(request, deltas)
                except ModelError as error:
                    log.warning("a model call failed", model=model.label, cause=str(error), detail=error.detail)
                    deltas.clear()
                    if pause is None or not error.passing or (error.wait or 0) > LONGEST_WAIT:
                        errors.append(error)
                        break
                    await asyncio.sleep(error.wait or pause)
        raise errors[0]
