"""Runs an ASGI application for one aiohttp request. The A2A and MCP libraries can serve only through ASGI."""

import asyncio
from contextlib import suppress

from aiohttp import web
from starlette.types import ASGIApp, Message

from bot.web.errors import read_body


async def run_asgi(application: ASGIApp, request: web.Request) -> web.StreamResponse:
    """Pass the request to the application, and stream its response. If the client leaves, aiohttp cancels this."""
    unread_body = [await read_body(request)]
    response = web.StreamResponse()
    finished = asyncio.Event()

    async def receive() -> Message:
        if unread_body:
            return {"type": "http.request", "body": unread_body.pop()}
        await finished.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        with suppress(ConnectionError):
            if message["type"] == "http.response.start":
                response.set_status(message["status"])
                response.headers.extend((name.decode(), value.decode()) for name, value in message["headers"])
                await response.prepare(request)
            else:
                await response.write(message.get("body", b""))
                if not message.get("more_body"):
                    finished.set()

    headers = [(name.lower(), value) for name, value in request.raw_headers]
    scope = {"type": "http", "method": request.method, "path": request.path, "query_string": b"", "headers": headers}
    await application(scope, receive, send)
    return response
