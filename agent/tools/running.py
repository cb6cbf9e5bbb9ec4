"""Runs one call within its time and size caps, and says what became of it."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import structlog

from agent import wording
from agent.duration import spoken
from agent.tools.contract import (
    Caller,
    CutOff,
    Desk,
    InCommit,
    Later,
    Output,
    Partial,
    People,
    Question,
    Tool,
    ToolError,
    Wait,
    WithFiles,
)
from storage.records import Call, CallState, Copy, File, Origin

log = structlog.get_logger()

MAX_STORED_CHARS = 2_000_000
_MARGIN_CHARS = 20_000
READ_ON = "; read_attachment gives them under the name "

Reviser = Callable[[CallState, str], Awaitable[str]]
"""Has the last word on a result's text, before that is cut to size."""


@dataclass(frozen=True, slots=True)
class Result:
    state: CallState
    text: str
    file: File | None = None
    wait: Wait | None = None
    whole: str = ""
    """Set if the text is only its ends."""
    attached: tuple[File, ...] = ()
    caveats: tuple[tuple[str, str], ...] = ()
    ran: tuple[float, float] | None = None
    """When the tool began, and for how many seconds it ran."""
    origin: Origin = ()
    """The restrictions that the call took on while it ran."""
    copies: tuple[Copy, ...] = ()


@dataclass
class _Unhurried:
    """Stops a call's clock while people think."""

    people: People
    deadline: asyncio.Timeout
    waiting: int = 0
    left: float = 0

    @contextmanager
    def pause(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self.waiting:
            self.left = (self.deadline.when() or 0) - now()
            with suppress(RuntimeError):  # The call may be over.
                self.deadline.reschedule(None)
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1
            if not self.waiting:
                with suppress(RuntimeError):
                    self.deadline.reschedule(now() + self.left)

    async def ask(self, question: Question) -> str | None:
        with self.pause():
            return await self.people.ask(question)

    async def whisper(self, text: str) -> None:
        await self.people.whisper(text)


async def run_call(
    call: Call, tool: Tool, caller: Caller, seconds: float, redact: Callable[[str], str], revise: Reviser
) -> Result:
    assert not isinstance(tool.run, InCommit)
    seconds, began, clock = tool.timeout or seconds, time.time(), time.monotonic()
    try:
        async with asyncio.timeout(seconds) as deadline:
            people = _Unhurried(caller.people, deadline)
            timed = replace(caller, people=people, unhurried=people.pause, timed_out=deadline.expired)
            output = await tool.run(json.loads(call.arguments), timed)
        if not isinstance(output, Output):
            raise TypeError(f"a tool must return text, not {type(output).__name__}")
        result = _result(output)
    except ToolError as error:
        result = Result(CallState.FAILED, f"Error: {error}")
    except TimeoutError:
        result = cut_off(call, f"it timed out after {spoken(seconds)}")
    except CutOff as error:
        result = cut_off(call, str(error))
        result = replace(result, text=wording.paragraphs(result.text, error.output))
    except (Exception, SystemExit) as error:
        log.exception("a tool crashed", tool=call.tool, turn=call.turn_id)
        result = cut_off(call, f"it crashed with {type(error).__name__}")
    ran = (began, time.monotonic() - clock)
    # Redacted before the last cut, which would leave half a credential unrecognised.
    whole = cap(redact(cap(result.text, MAX_STORED_CHARS + _MARGIN_CHARS)), MAX_STORED_CHARS)
    whole = whole if result.wait else await revise(result.state, whole)
    text = ends_of(whole, caller.max_chars, result_id(call))
    result = replace(result, origin=caller.provenance.origin, copies=tuple(caller.provenance.copies))
    return replace(result, text=text, whole=whole if text != whole else "", ran=ran)


def apply_call(call: Call, run: InCommit, desk: Desk) -> Result | Later:
    try:
        output = run.apply(json.loads(call.arguments), desk)
    except ToolError as error:
        return Result(CallState.FAILED, f"Error: {error}")
    return output if isinstance(output, Later) else Result(CallState.DONE, output)


def _result(output: Output) -> Result:
    match output:
        case str():
            return Result(CallState.DONE, output)
        case Partial(text, caveats):
            return Result(CallState.DONE, text, caveats=tuple(caveats.items()))
        case WithFiles(text, files):
            return Result(CallState.DONE, text, attached=files)
        case File():
            return Result(CallState.DONE, f"{output.name} is being posted in the thread.", file=output)
    return Result(CallState.WAITING, "", wait=output)


def cut_off(call: Call, cause: str) -> Result:
    """A read that was cut off has merely failed. A write may have happened."""
    if call.read_only:
        return Result(CallState.FAILED, f"Error: the call did not finish: {cause}.")
    return Result(CallState.UNKNOWN, wording.unknown_result(cause))


def vetoed(hook: str, cause: str) -> Result:
    return Result(CallState.DENIED, f"Not run: the hook {hook} vetoed it: {cause}")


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
