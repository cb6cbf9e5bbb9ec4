"""Runs a module once in a child process, within its limits, and makes a result of how it ended."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from agent.duration import spoken
from agent.sandbox import disk
from agent.tools.contract import CutOff, ToolError
from agent.wasm.hosting import Host
from agent.wording import paragraphs

MAX_BYTES = 1_000_000
"""Of the texts that a module hands over at once."""
_MACHINE = Path(__file__).with_name("machine.py")
_LONGEST_ESCAPE = 6

Folders = Sequence[tuple[str, str, bool]]
"""Each with where the module sees it, and whether it may write there."""


async def run(code: Path, given: str, folders: Folders, host: Host) -> str:
    settings, output = host.settings, ""
    limits = {"fuel": settings.fuel, "megabytes": settings.max_megabytes, "seconds": settings.timeout}
    order = {"code": str(code), "input": given, "folders": folders, "max_bytes": MAX_BYTES, **limits}
    over_quota: list[str] = []
    try:
        async with AsyncExitStack() as stack:

            def end(cause: str) -> None:
                over_quota.append(cause)
                if not deadline.expired():
                    deadline.reschedule(0)

            deadline = await stack.enter_async_context(asyncio.timeout(settings.timeout))
            written = (Path(path) for path, _, writable in folders if writable)
            quotas = [
                await stack.enter_async_context(disk.enforced(each, settings.max_disk_megabytes, end))
                for each in written
            ]
            ending = await _converse(order, host)
            over_quota += filter(None, [await each.breach() for each in quotas])
    except TimeoutError:
        ending = ["timed_out"]
    match ending:
        case _ if over_quota:
            cause = over_quota[0]
        case ["ok", text]:
            return text or "The module gave no text."
        case ["err", text] if settings.write:
            # An error would mean that it had no effect, and may be repeated unasked.
            return f"The module ran, and reports a failure: {text}"
        case ["err", text]:
            raise ToolError(f"The module reports a failure: {text}")
        case ["timed_out"]:
            cause = f"it ran for its whole time of {spoken(settings.timeout)}"
        case ["out_of_fuel", *_]:
            cause = f"it used up its fuel of {settings.fuel:,} units, perhaps in an endless loop"
        case ["too_long"]:
            cause = f"its result is over {MAX_BYTES:,} bytes"
        case ["crashed", trap, output]:
            cause = f"it crashed ({trap}); its memory is limited to {settings.max_megabytes} MiB"
        case _:
            cause = f"its process died; its memory is limited to {settings.max_megabytes} MiB"
    if settings.write:
        raise CutOff(cause, output)
    raise ToolError(paragraphs(f"The module did not finish: {cause}.", output))


async def _converse(order: object, host: Host) -> list[str]:
    """The first thing that it says which is no question."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _MACHINE),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,
        # WASI would otherwise start a thread for each core, whose stacks count as memory.
        env={"TOKIO_WORKER_THREADS": "1"},
        start_new_session=True,
        limit=MAX_BYTES * _LONGEST_ESCAPE + 1000,
    )
    assert process.stdin and process.stdout
    try:
        while True:
            process.stdin.write(await asyncio.to_thread(_line, order))
            if not (line := await process.stdout.readline()).endswith(b"\n"):
                return []
            kind, *texts = json.loads(line)
            if kind not in ("complete", "fetch"):
                return [kind, *texts]
            order = await host.answer(kind, texts)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def _line(value: object) -> bytes:
    """Half a surrogate pair, which a model may send, is no string of WIT."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n"
