"""The stdio transport: starts an MCP server as a child process, and exchanges JSON-RPC lines with it.

It replaces the SDK's transport, which would hold a line of any length in memory.
"""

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

from agent.util import process_tree
from agent.util.line_reader import read_bounded_lines
from bot.features.mcp.settings import McpSettings

log = structlog.get_logger()

MAX_MESSAGE_BYTES = 16 * 2**20
TOO_LARGE = -31001
"""Our own JSON-RPC error code, for a response that arrived but was dropped for its size."""
GRACE_SECONDS = 2.0
"""How long a server gets to exit at each step of shutting it down."""
_MAX_LOG_LINE_BYTES = 4000
# A response's id stands at its start or at its end, so these find it in a line whose middle was dropped.
_ID = rb'"id"\s*:\s*(\d+|"[\w-]*")'
_VERSION = rb'\s*"jsonrpc"\s*:\s*"2.0"\s*'
_ID_FIRST = re.compile(rb"\s*\{(?:%s,)?\s*%s" % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%s\s*(?:,%s)?\}\s*$" % (_ID, _VERSION))
_CLOSED_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


@dataclass
class ProcessExitDetector:
    """Detects that a server process has exited, before the event loop has noticed.

    A call that writes is then not sent at all, instead of being sent and having an unknown outcome.
    """

    process: asyncio.subprocess.Process | None = None

    @property
    def has_exited(self) -> bool:
        if not (self.process and self.process.stdin):
            return False
        if self.process.stdin.is_closing():
            return True
        poll = select.poll()
        poll.register(self.process.stdin.get_extra_info("pipe"), 0)
        return bool(poll.poll(0))


@asynccontextmanager
async def open_stdio(
    name: str, settings: McpSettings, folder: Path, on_close: Callable[[], None], probe: ProcessExitDetector
) -> AsyncIterator[Any]:
    """Start the server, and yield the SDK's pair of message streams. On exit, end its whole process tree."""
    pipe = asyncio.subprocess.PIPE
    process = probe.process = await asyncio.create_subprocess_exec(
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
    received, incoming = anyio.create_memory_object_stream[SessionMessage](0)
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](0)
    tasks = [
        asyncio.create_task(_read_messages(process.stdout, received, on_close)),
        asyncio.create_task(_write_messages(unsent, process.stdin)),
        asyncio.create_task(_log_stderr(name, process.stderr)),
    ]
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        process.stdin.close()
        try:
            if not await _wait_for_exit(process):
                # A launcher such as `docker run` forwards SIGTERM. Killing it outright would leave its server running.
                process_tree.kill_group(process.pid, how=signal.SIGTERM)
                await _wait_for_exit(process)
        finally:
            process_tree.kill_group(process.pid)
            for task in tasks:
                task.cancel()
        with anyio.CancelScope(shield=True), suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await asyncio.gather(process.wait(), *tasks, return_exceptions=True)


async def _wait_for_exit(process: asyncio.subprocess.Process) -> bool:
    with anyio.CancelScope(shield=True), suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await process.wait()
    return process.returncode is not None


async def _read_messages(
    stream: asyncio.StreamReader, received: MemoryObjectSendStream[Any], on_close: Callable[[], None]
) -> None:
    with received, suppress(*_CLOSED_ERRORS):
        async for line, is_whole in read_bounded_lines(stream, MAX_MESSAGE_BYTES):
            with suppress(ValueError, RecursionError):  # Many servers print a banner to stdout.
                await received.send(SessionMessage(_parse_message(line) if is_whole else _error_for_oversized(line)))
    on_close()


def _parse_message(line: bytes) -> mcp_types.JSONRPCMessage:
    # A server that truncates a text can leave a lone surrogate. Python's JSON parser accepts one, and pydantic's does
    # not.
    text = line.decode(errors="replace")
    if "\\ud" in text or "\\uD" in text:
        text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
    try:
        return mcp_types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValidationError:
        match json.loads(text):
            case {"jsonrpc": _, "id": int() | str() as request_id} as fields if "method" not in fields:
                # Report it as an error, or the call would wait for a response until it timed out.
                error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message="its answer is not valid JSON-RPC")
                return mcp_types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        raise


def _error_for_oversized(head_and_tail: bytes) -> mcp_types.JSONRPCError:
    """Return an error response for a line that was too long, of which only the start and the end were kept."""
    id_match = _ID_FIRST.match(head_and_tail) or _ID_LAST.search(head_and_tail)
    if b'"method"' in head_and_tail[:50] or not id_match:
        raise ValueError("it answers no request")
    error = mcp_types.ErrorData(code=TOO_LARGE, message=f"its answer was over {MAX_MESSAGE_BYTES // 2**20} MB")
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=json.loads(id_match[1]), error=error)


async def _write_messages(unsent: MemoryObjectReceiveStream[SessionMessage], stream: asyncio.StreamWriter) -> None:
    with unsent, suppress(*_CLOSED_ERRORS):
        async for outgoing in unsent:
            stream.write(outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await stream.drain()


async def _log_stderr(server: str, stream: asyncio.StreamReader) -> None:
    """Copy the server's stderr to the log, which redacts the secrets that the server was given."""
    async for line, is_whole in read_bounded_lines(stream, _MAX_LOG_LINE_BYTES):
        if line.strip():
            text = line.decode(errors="replace") if is_whole else "(too long)"
            log.info("an MCP server says", server=server, line=text)
