"""Talks to an MCP server that is our child. The SDK's own transport would hold a line of any length in memory."""

import asyncio
import json
import re
import select
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import mcp_types
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from agent.lines import lines
from agent.mcp.settings import McpSettings
from agent.sandbox import trees

log = structlog.get_logger()

MAX_MESSAGE_BYTES = 16 * 2**20
TOO_LARGE = -31001
"""Our own error code, for an answer that came and was dropped."""
GRACE_SECONDS = 2.0
_LONGEST_LOG_LINE = 4000
_ID = rb'"id"\s*:\s*(\d+|"[\w-]*")'
_VERSION = rb'\s*"jsonrpc"\s*:\s*"2.0"\s*'
_ID_FIRST = re.compile(rb"\s*\{(?:%s,)?\s*%s" % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%s\s*(?:,%s)?\}\s*$" % (_ID, _VERSION))
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


@dataclass
class Pulse:
    """Tells of a server's death before the event loop has heard of it, so that no write is put in doubt by it."""

    process: asyncio.subprocess.Process | None = None

    @property
    def stopped(self) -> bool:
        if not (self.process and self.process.stdin):
            return False
        if self.process.stdin.is_closing():
            return True
        poll = select.poll()
        poll.register(self.process.stdin.get_extra_info("pipe"), 0)
        return bool(poll.poll(0))


@asynccontextmanager
async def child(
    name: str, settings: McpSettings, folder: Path, on_close: Callable[[], None], pulse: Pulse
) -> AsyncIterator[Any]:
    pipe = asyncio.subprocess.PIPE
    process = pulse.process = await asyncio.create_subprocess_exec(
        settings.command or "",
        *settings.args,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=get_default_environment() | {key: value.get_secret_value() for key, value in settings.env.items()},
        cwd=folder / (settings.cwd or Path()).expanduser(),
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    heard, incoming = anyio.create_memory_object_stream[SessionMessage](0)
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](0)
    work = (_read(process.stdout, heard, on_close), _write(unsent, process.stdin), _log(name, process.stderr))
    tasks = [asyncio.create_task(each) for each in work]
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        process.stdin.close()
        try:
            if not await _ends(process):
                # A launcher such as `docker run` passes this on, and would leave its server behind if it were killed.
                trees.end(process.pid, how=signal.SIGTERM)
                await _ends(process)
        finally:
            trees.end(process.pid)
            for task in tasks:
                task.cancel()
        with anyio.CancelScope(shield=True), suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await asyncio.gather(process.wait(), *tasks, return_exceptions=True)


async def _ends(process: asyncio.subprocess.Process) -> bool:
    with anyio.CancelScope(shield=True), suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await process.wait()
    return process.returncode is not None


async def _read(stream: asyncio.StreamReader, heard: MemoryObjectSendStream[Any], on_close: Callable[[], None]) -> None:
    with heard, suppress(*_CLOSED):
        async for line, whole in lines(stream, MAX_MESSAGE_BYTES):
            with suppress(ValueError, RecursionError):  # Many a server prints a banner here.
                await heard.send(SessionMessage(_parsed(line) if whole else _in_place_of(line)))
    on_close()


def _parsed(line: bytes) -> mcp_types.JSONRPCMessage:
    # Python reads a lone surrogate, as a server leaves one when it cuts a text short. pydantic does not.
    text = line.decode(errors="replace")
    if "\\ud" in text or "\\uD" in text:
        text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
    try:
        return mcp_types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValidationError:
        match json.loads(text):
            case {"jsonrpc": _, "id": int() | str() as answered} as fields if "method" not in fields:
                # Or its call would wait for an answer until it timed out.
                error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message="its answer is not valid JSON-RPC")
                return mcp_types.JSONRPCError(jsonrpc="2.0", id=answered, error=error)
        raise


def _in_place_of(ends: bytes) -> mcp_types.JSONRPCError:
    if b'"method"' in ends[:50] or not (found := _ID_FIRST.match(ends) or _ID_LAST.search(ends)):
        raise ValueError("it answers no request")
    error = mcp_types.ErrorData(code=TOO_LARGE, message=f"its answer was over {MAX_MESSAGE_BYTES // 2**20} MB")
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=json.loads(found[1]), error=error)


async def _write(unsent: MemoryObjectReceiveStream[SessionMessage], stream: asyncio.StreamWriter) -> None:
    with unsent, suppress(*_CLOSED):
        async for each in unsent:
            stream.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await stream.drain()


async def _log(server: str, stream: asyncio.StreamReader) -> None:
    """Our log blanks out the secrets that the server was given."""
    async for line, whole in lines(stream, _LONGEST_LOG_LINE):
        if line.strip():
            log.info("an MCP server says", server=server, line=line.decode(errors="replace") if whole else "(too long)")
