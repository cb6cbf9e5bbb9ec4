"""Runs one call within its time and size caps, and says what became of it."""

import asyncio
import json
from dataclasses import dataclass, replace

import structlog

from agent import wording
from agent.duration import spoken
from agent.tools.contract import Caller, CutOff, Desk, InCommit, Later, Output, Tool, ToolError, Wait
from storage.records import Call, CallState, File

log = structlog.get_logger()

MAX_STORED_CHARS = 2_000_000
READ_ON = "; read_attachment gives them under the name "


@dataclass(frozen=True, slots=True)
class Result:
    state: CallState
    text: str
    file: File | None = None
    wait: Wait | None = None
    whole: str = ""
    """Set if the text is only its ends."""


async def run_call(call: Call, tool: Tool, caller: Caller, seconds: float) -> Result:
    assert not isinstance(tool.run, InCommit)
    seconds = tool.timeout or seconds
    try:
        async with asyncio.timeout(seconds):
            return _result(call, await tool.run(json.loads(call.arguments), caller), caller.max_chars)
    except ToolError as error:
        return replace(_result(call, f"Error: {error}", caller.max_chars), state=CallState.FAILED)
    except TimeoutError:
        return cut_off(call, f"it timed out after {spoken(seconds)}")
    except CutOff as error:
        return cut_off(call, str(error))
    except Exception as error:
        log.exception("a tool crashed", tool=call.tool, turn=call.turn_id)
        return cut_off(call, f"it crashed with {type(error).__name__}")


def apply_call(call: Call, run: InCommit, desk: Desk) -> Result | Later:
    try:
        output = run.apply(json.loads(call.arguments), desk)
    except ToolError as error:
        return Result(CallState.FAILED, f"Error: {error}")
    return output if isinstance(output, Later) else Result(CallState.DONE, output)


def _result(call: Call, output: Output, max_chars: int) -> Result:
    match output:
        case str() if len(output) > max_chars:
            whole = cap(output, MAX_STORED_CHARS)
            return Result(CallState.DONE, ends_of(whole, max_chars, result_id(call)), whole=whole)
        case str():
            return Result(CallState.DONE, output)
        case File():
            return Result(CallState.DONE, f"{output.name} is being posted in the thread.", file=output)
    return Result(CallState.WAITING, "", wait=output)


def cut_off(call: Call, cause: str) -> Result:
    """A read that was cut off has merely failed. A write may have happened."""
    if call.read_only:
        return Result(CallState.FAILED, f"Error: the call did not finish: {cause}.")
    return Result(CallState.UNKNOWN, wording.unknown_result(cause))


def result_id(call: Call) -> str:
    return f"result-{call.id}"


def ends_of(text: str, most: int, name: str) -> str:
    """For a model, which can read the rest by that name."""
    return cap(text, most, f"{READ_ON}{name}, from offset {most // 2}")


def cap(text: str, most: int, hint: str = "") -> str:
    """Keep both ends, where the headings and the errors are."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out{hint} …]\n{text[len(text) - half :]}"
