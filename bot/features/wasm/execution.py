"""Runs a module once in a child process, within its limits, and turns its outcome into a tool result."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from agent.sandbox import disk_quota
from agent.tools.base import CutOff, ToolError
from agent.util.durations import format_duration
from agent.util.formatting import paragraphs
from bot.features.wasm.host_functions import WasmHostFunctions
from bot.features.wasm.settings import ModuleSettings

MAX_BYTES = 1_000_000
"""The limit on the texts that a module sends to the bot in one message."""
_CHILD_SCRIPT = Path(__file__).with_name("wasmtime_child.py")
_MAX_JSON_ESCAPE_BYTES = 6

GrantedFolders = Sequence[tuple[str, str, bool]]
"""Each folder's path on this machine, its path for the module, and whether the module may write there."""


async def run_module(code: Path, input_text: str, folders: GrantedFolders, host: WasmHostFunctions) -> str:
    """Run the native code of a module, and return its result for the model."""
    settings = host.settings
    request = {
        "code": str(code),
        "input": input_text,
        "folders": folders,
        "max_bytes": MAX_BYTES,
        "fuel": settings.fuel,
        "megabytes": settings.max_megabytes,
        "seconds": settings.timeout,
    }
    writable = [Path(path) for path, _, is_writable in folders if is_writable]
    return _to_result(await _run_within_limits(request, writable, host), settings)


async def _run_within_limits(request: object, writable: Sequence[Path], host: WasmHostFunctions) -> list[str]:
    """Return the run's outcome: its kind, and then its details."""
    settings = host.settings
    breaches: list[str] = []

    def on_quota_exceeded(cause: str) -> None:
        breaches.append(cause)
        if not deadline.expired():
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(settings.timeout) as deadline, AsyncExitStack() as stack:
            quotas = [
                await stack.enter_async_context(
                    disk_quota.enforce(folder, settings.max_disk_megabytes, on_quota_exceeded)
                )
                for folder in writable
            ]
            outcome = await _run_child(request, host)
            breaches += filter(None, [await quota.find_breach() for quota in quotas])
    except TimeoutError:
        outcome = ["timed_out"]
    return ["over_quota", breaches[0]] if breaches else outcome


def _to_result(outcome: list[str], settings: ModuleSettings) -> str:
    """Return the text for the model, or raise if the module did not finish."""
    stderr = ""
    match outcome:
        case ["ok", text]:
            return text or "The module gave no text."
        case ["err", text] if settings.write:
            # A `ToolError` would mean that the call had no effect, and may be repeated unasked.
            return f"The module ran, and reports a failure: {text}"
        case ["err", text]:
            raise ToolError(f"The module reports a failure: {text}")
        case ["over_quota", breach]:
            cause = breach
        case ["timed_out"]:
            cause = f"it ran for its whole time of {format_duration(settings.timeout)}"
        case ["out_of_fuel", *_]:
            cause = f"it used up its fuel of {settings.fuel:,} units, perhaps in an endless loop"
        case ["too_long"]:
            cause = f"its result is over {MAX_BYTES:,} bytes"
        case ["crashed", trap, stderr]:
            cause = f"it crashed ({trap}); its memory is limited to {settings.max_megabytes} MiB"
        case _:
            cause = f"its process died; its memory is limited to {settings.max_megabytes} MiB"
    if settings.write:
        raise CutOff(cause, stderr)
    raise ToolError(paragraphs(f"The module did not finish: {cause}.", stderr))


async def _run_child(request: object, host: WasmHostFunctions) -> list[str]:
    """Start the child and answer its calls of host functions. Return its outcome, or [] if it dies."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _CHILD_SCRIPT),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,
        # WASI would otherwise start a thread for each core, whose stacks count as memory.
        env={"TOKIO_WORKER_THREADS": "1"},
        start_new_session=True,
        limit=MAX_BYTES * _MAX_JSON_ESCAPE_BYTES + 1000,
    )
    assert process.stdin and process.stdout
    message = request
    try:
        while True:
            process.stdin.write(await asyncio.to_thread(_json_line, message))
            line = await process.stdout.readline()
            if not line.endswith(b"\n"):
                return []
            kind, *texts = json.loads(line)
            if kind not in ("complete", "fetch"):
                return [kind, *texts]
            message = await host.call(kind, texts)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def _json_line(value: object) -> bytes:
    """Encode a message for the child.

    A lone surrogate, which a model may send, is replaced: WIT strings can't hold one.
    """
    return json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n"
