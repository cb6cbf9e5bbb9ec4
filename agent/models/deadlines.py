"""The time limits on one streamed call, with one timer however many chunks come."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent.duration import spoken
from agent.models.contract import Fault, ModelError
from agent.models.settings import UpstreamSettings


@asynccontextmanager
async def deadlines(settings: UpstreamSettings, idle_timeout: float) -> AsyncIterator[Callable[[], None]]:
    """Yields what to call whenever the model has written something. A keep-alive does not count."""
    loop = asyncio.get_running_loop()
    began, last = loop.time(), 0.0
    timer: asyncio.TimerHandle

    def progress() -> None:
        nonlocal last
        first, last = not last, loop.time()
        if first:
            look()

    def look() -> None:
        nonlocal timer
        timer.cancel()
        quiet_until = last + idle_timeout if last else began + settings.first_token_timeout
        if (due := min(quiet_until, began + settings.total_timeout)) > loop.time():
            timer = loop.call_at(due, look)
        elif not limit.expired():
            limit.reschedule(due)

    timer = loop.call_later(min(settings.first_token_timeout, settings.total_timeout), look)
    try:
        async with asyncio.timeout(None) as limit:
            yield progress
    except TimeoutError:
        if not limit.expired():
            raise
        if loop.time() >= began + settings.total_timeout:
            raise ModelError(f"The model had not finished after {spoken(settings.total_timeout)}.") from None
        what = "went silent for" if last else "did not begin to answer within"
        seconds = idle_timeout if last else settings.first_token_timeout
        raise ModelError(f"The model {what} {spoken(seconds)}. Try again in a moment.", fault=Fault.STALLED) from None
    finally:
        timer.cancel()
