"""The retry layer of a model call.

It retries a model for a few seconds after a temporary fault, and then tries the fallback models. Waiting out a longer
outage is the turn's job: see `agent.turn.outages`.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from agent.llm.base import ContextOverflowError, ModelAnswer, ModelError, ModelRequest, TemporaryFault, TextSink
from agent.llm.errors.redaction import redact_conversation
from agent.llm.provider_model import ProviderModel
from agent.util.durations import format_duration

log = structlog.get_logger()

RETRY_PAUSES = (0.5, 1.0, 2.0)
"""The seconds before each retry of one model."""
MAX_SLEEP_IF_CALLER_CAN_WAIT = 3.0
"""The longest `Retry-After` that is slept through here, if the caller can retry later by itself."""
MAX_SLEEP = 60.0
"""The same limit for a caller that cannot retry later, such as a summary."""
MAX_RETRY_AFTER = 900.0
"""A longer `Retry-After` is not believed, and counts as this long."""
MAX_LOGGED_DETAIL_CHARS = 500
MAX_CALLS_IN_TEXT = 3
"""How many answers in a row may have a tool call in their text before the call fails."""

EMPTY_ANSWER_REMINDER = "[System: your last message was empty. Go on with the task, or answer now.]"
CALL_IN_TEXT_REMINDER = (
    "[System: your last message had a tool call in its text. That call was not run, and the message was not shown. "
    "Make the call through the tool interface, or answer in plain words.]"
)
CALLS_NOT_PARSED = (
    "The model keeps writing its tool calls as text, so I could not run them. "
    "An operator should check that its server parses this model's tool calls."
)


@dataclass(frozen=True)
class FallbackModel:
    """A `Model` that tries several `ProviderModel`s in order, each with a few quick retries."""

    models: Sequence[ProviderModel]

    @property
    def label(self) -> str:
        return self.models[0].label

    @property
    def window(self) -> int | None:
        return self.models[0].window

    async def answer(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        """Return the first answer that any model gives.

        If all models fail, and some of them may recover, the error is that of the model that may recover soonest.
        """
        errors: list[ModelError] = []
        for model in self.models:
            # The last model is asked even if its breaker has tripped, because nothing else is left to try.
            if not (model.breaker.allows_call(time.monotonic()) or model is self.models[-1]):
                message = "The model's server keeps failing. Try again later."
                errors.append(ModelError(message, fault=TemporaryFault.DOWN))
                continue
            try:
                return await self._answer_with_retries(model, request, sink)
            except ContextOverflowError:
                raise
            except ModelError as error:
                errors.append(error)
        raise min(errors, key=lambda error: (not error.is_outage, error.wait or 0))

    async def _answer_with_retries(self, model: ProviderModel, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        pauses = list(RETRY_PAUSES)
        while True:
            await _honour_retry_after(model, MAX_SLEEP_IF_CALLER_CAN_WAIT if request.can_wait else MAX_SLEEP)
            try:
                answer = await _ask_until_usable(model, request, sink)
            except ModelError as error:
                sink.clear()
                await _record_failure(model, request, error)
                if not (pauses and self._should_retry(model, request, error)):
                    raise
                pause = pauses.pop(0)
                if error.fault is TemporaryFault.STALLED:
                    pauses.clear()  # A stall has cost a long wait already, so it gets only one retry.
                if error.wait is None:
                    await asyncio.sleep(pause * random.uniform(0.75, 1.25))
            else:
                model.breaker.record_success()
                return answer

    def _should_retry(self, model: ProviderModel, request: ModelRequest, error: ModelError) -> bool:
        """Whether to ask the same model again now, instead of leaving the failure to a fallback or to the caller."""
        if not error.fault:
            return False
        if model.breaker.tripped and model is not self.models[-1]:
            return False
        stalled = error.fault is TemporaryFault.STALLED
        caller_retries = request.has_waited or (request.can_wait and stalled)
        return not (caller_retries and error.is_outage)


async def _ask_until_usable(model: ProviderModel, request: ModelRequest, sink: TextSink) -> ModelAnswer:
    """Ask the model, and ask again with a reminder if its answer is empty or has a tool call in its text.

    A call in the text is never run, because the text may only be quoting a web page or a file.
    """
    calls_in_text = 0
    was_empty = False
    while True:
        answer = await model.answer(request, sink)
        if answer.calls or answer.cut:
            return answer
        if answer.had_call_in_text:
            log.warning("a model wrote a tool call as text", model=model.label)
            calls_in_text += 1
            if calls_in_text == MAX_CALLS_IN_TEXT:
                if request.must_answer:
                    return answer
                raise ModelError(CALLS_NOT_PARSED)
            request = replace(request, reminder=CALL_IN_TEXT_REMINDER)
        elif answer.text.strip() or was_empty:
            return answer
        else:
            was_empty = True
            request = replace(request, reminder=EMPTY_ANSWER_REMINDER)
        sink.clear()


async def _honour_retry_after(model: ProviderModel, max_seconds: float) -> None:
    """Sleep until the time that the server has named. Raises `ModelError` if that is over `max_seconds` away."""
    wait = model.breaker.retry_at - time.monotonic()
    if wait > max_seconds:
        fault = model.breaker.retry_reason
        problem = "is not available" if fault is TemporaryFault.DOWN else "is over its rate limit"
        message = f"The model's server {problem}. Try again in {format_duration(round(wait))}."
        raise ModelError(message, fault=fault, wait=wait)
    if wait > 0:
        await asyncio.sleep(wait)


async def _record_failure(model: ProviderModel, request: ModelRequest, error: ModelError) -> None:
    """Report a failed call to the model's circuit breaker and to the log."""
    breaker = model.breaker
    if error.fault and error.is_outage and error.wait is not None:
        error.wait = min(error.wait, MAX_RETRY_AFTER)
        breaker.retry_at = time.monotonic() + error.wait
        breaker.retry_reason = error.fault
    elif error.is_outage and error.fault is not TemporaryFault.CROWDED:
        breaker.record_failure(time.monotonic())
    if breaker.tripped:
        model.upstream.check_soon()
    detail = error.detail[:MAX_LOGGED_DETAIL_CHARS]
    redacted = await asyncio.to_thread(redact_conversation, detail, request)
    log.warning("a model call failed", model=model.label, cause=str(error), said=redacted, detail=detail)
