"""The time limits of one streamed model call: for its first token, for a silence, and for the whole call."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent.llm.base import ModelError, TemporaryFault
from agent.llm.settings import UpstreamSettings
from agent.util.durations import format_duration


@asynccontextmanager
async def stream_timeouts(settings: UpstreamSettings, idle_timeout: float) -> AsyncIterator[Callable[[], None]]:
    """Interrupt the block with a `ModelError` when a time limit is over.

    Yields a function to call whenever the model has written something; a keep-alive does not count. That function only
    notes the time, so a call needs just one timer however many chunks arrive.
    """
    loop = asyncio.get_running_loop()
    started_at = loop.time()
    total_deadline = started_at + settings.total_timeout
    last_output_at = 0.0
    timer: asyncio.TimerHandle

    def report_progress() -> None:
        nonlocal last_output_at
        is_first = not last_output_at
        last_output_at = loop.time()
        if is_first:
            check_deadlines()  # The idle timeout may be shorter than the one that the timer was set for.

    def check_deadlines() -> None:
        nonlocal timer
        timer.cancel()
        if last_output_at:
            silence_deadline = last_output_at + idle_timeout
        else:
            silence_deadline = started_at + settings.first_token_timeout
        deadline = min(silence_deadline, total_deadline)
        if deadline > loop.time():
            timer = loop.call_at(deadline, check_deadlines)
        elif not timeout.expired():
            timeout.reschedule(deadline)

    timer = loop.call_later(min(settings.first_token_timeout, settings.total_timeout), check_deadlines)
    try:
        async with asyncio.timeout(None) as timeout:
            yield report_progress
    except TimeoutError:
        if not timeout.expired():
            raise
        if loop.time() >= total_deadline:
            raise ModelError(f"The model had not finished after {format_duration(settings.total_timeout)}.") from None
        if last_output_at:
            problem = f"went silent for {format_duration(idle_timeout)}"
        else:
            problem = f"did not begin to answer within {format_duration(settings.first_token_timeout)}"
        raise ModelError(f"The model {problem}. Try again in a moment.", fault=TemporaryFault.STALLED) from None
    finally:
        timer.cancel()
