"""Server-sent events."""

from aiohttp import web


async def open_event_stream(request: web.Request) -> web.StreamResponse:
    """Send the headers of an event stream, and return the response to write the events to."""
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    await stream.prepare(request)
    return stream
