"""Runs one tool call within its time and size limits, and turns however it ends into a `ToolResult`."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

import structlog

from agent.tools.base import (
    Caller,
    CutOff,
    PartialResult,
    PendingResult,
    Question,
    ResultWithFacts,
    ResultWithFiles,
    Tool,
    ToolError,
    ToolOutput,
    TransactionalTool,
    TransactionContext,
    TurnParticipants,
    WaitForPerson,
)
from agent.util import model_texts
from agent.util.durations import format_duration
from agent.util.formatting import paragraphs
from storage.records import CallState, CopiedContent, Origin, ResultFacts, StoredFile, ToolCall

log = structlog.get_logger()

MAX_STORED_CHARS = 2_000_000
_REDACTION_MARGIN_CHARS = 20_000
MAX_CAUSE_CHARS = 4000
"""How much of an error is kept as a fact. An error may hold a command's whole output."""

ResultReviser = Callable[[CallState, str], Awaitable[str]]
"""Takes a result's state and text, and returns the text to store. It runs before the text is cut for the model."""


class CallTiming(NamedTuple):
    """When a tool started, and for how long it ran."""

    began: float
    seconds: float


@dataclass(frozen=True, slots=True)
class ToolResult:
    """How a tool call ended, with everything that must be stored about it."""

    state: CallState
    text: str
    """What the model reads."""
    _: KW_ONLY
    full_text: str = ""
    """The whole text, if `text` is only its beginning and its end."""
    file: StoredFile | None = None
    """A file to post in the thread."""
    attached: tuple[StoredFile, ...] = ()
    """Files for the model."""
    wait: WaitForPerson | None = None
    """A question or a plan to put to a person, whose response will be the real result."""
    caveats: tuple[tuple[str, str], ...] = ()
    facts: ResultFacts = field(default_factory=ResultFacts)
    timing: CallTiming | None = None
    """Set only if `run_call` ran the tool."""
    origin: Origin = ()
    """The restrictions that the result inherited from the content that the call read."""
    copies: tuple[CopiedContent, ...] = ()


@dataclass
class _TimeoutPauser:
    """Wraps a call's `TurnParticipants`, and pauses the call's timeout while it waits for a person."""

    people: TurnParticipants
    deadline: asyncio.Timeout
    active_pauses: int = 0
    seconds_left: float = 0

    @contextmanager
    def pause(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self.active_pauses:
            self.seconds_left = (self.deadline.when() or 0) - now()
            with suppress(RuntimeError):  # The call may already be over.
                self.deadline.reschedule(None)
        self.active_pauses += 1
        try:
            yield
        finally:
            self.active_pauses -= 1
            if not self.active_pauses:
                with suppress(RuntimeError):
                    self.deadline.reschedule(now() + self.seconds_left)

    async def ask(self, question: Question) -> str | None:
        with self.pause():
            return await self.people.ask(question)

    async def whisper(self, text: str) -> None:
        await self.people.whisper(text)


async def run_call(
    call: ToolCall,
    tool: Tool,
    caller: Caller,
    default_timeout: float,
    redact: Callable[[str], str],
    revise: ResultReviser,
) -> ToolResult:
    """Run an async tool, and return its result redacted and cut to size. A tool's exception becomes a result too."""
    began = time.time()
    clock = time.monotonic()
    result = await _run_with_timeout(call, tool, caller, tool.timeout or default_timeout)
    timing = CallTiming(began, time.monotonic() - clock)

    # Redact before the final cut, which could leave half a credential that is no longer recognised.
    redacted = redact(truncate_middle(result.text, MAX_STORED_CHARS + _REDACTION_MARGIN_CHARS))
    full_text = truncate_middle(redacted, MAX_STORED_CHARS)
    if not result.wait:
        full_text = await revise(result.state, full_text)
    text = truncate_for_model(full_text, caller.max_chars, result_id(call))
    return replace(
        result,
        text=text,
        full_text=full_text if text != full_text else "",
        facts=replace(result.facts, cause=redact(result.facts.cause), truncated=text != full_text),
        timing=timing,
        origin=caller.provenance.origin,
        copies=tuple(caller.provenance.copies),
    )


async def _run_with_timeout(call: ToolCall, tool: Tool, caller: Caller, seconds: float) -> ToolResult:
    assert not isinstance(tool.run, TransactionalTool)
    try:
        async with asyncio.timeout(seconds) as deadline:
            pauser = _TimeoutPauser(caller.people, deadline)
            timed_caller = replace(caller, people=pauser, unhurried=pauser.pause, timed_out=deadline.expired)
            output = await tool.run(json.loads(call.arguments), timed_caller)
        if not isinstance(output, ToolOutput):
            raise TypeError(f"a tool must return text, not {type(output).__name__}")
        return _result_of(output)
    except ToolError as error:
        return failed_result(str(error))
    except TimeoutError:
        return cut_off_result(call, f"it timed out after {format_duration(seconds)}")
    except CutOff as error:
        result = cut_off_result(call, str(error))
        return replace(result, text=paragraphs(result.text, error.output))
    except (Exception, SystemExit) as error:
        log.exception("a tool crashed", tool=call.tool, turn=call.turn_id)
        return cut_off_result(call, f"it crashed with {type(error).__name__}")


def run_transactional_call(
    call: ToolCall, run: TransactionalTool, context: TransactionContext
) -> ToolResult | PendingResult:
    """Run a transactional tool inside the turn's transaction."""
    try:
        output = run.apply(json.loads(call.arguments), context)
    except ToolError as error:
        return failed_result(str(error))
    return output if isinstance(output, PendingResult) else _result_of(output)


def _result_of(output: ToolOutput) -> ToolResult:
    match output:
        case str():
            return ToolResult(CallState.DONE, output)
        case ResultWithFacts(text, facts, files):
            return ToolResult(CallState.DONE, text, facts=facts, attached=files)
        case PartialResult(text, caveats):
            return ToolResult(CallState.DONE, text, caveats=tuple(caveats.items()))
        case ResultWithFiles(text, files):
            return ToolResult(CallState.DONE, text, attached=files)
        case StoredFile():
            return ToolResult(CallState.DONE, f"{output.name} is being posted in the thread.", file=output)
    return ToolResult(CallState.WAITING, "", wait=output)


def failed_result(cause: str) -> ToolResult:
    return ToolResult(CallState.FAILED, f"Error: {cause}", facts=ResultFacts(cause=cause[:MAX_CAUSE_CHARS]))


def cut_off_result(call: ToolCall, cause: str) -> ToolResult:
    """Return the result of an interrupted call. A read has simply failed, but a write has an unknown outcome."""
    if call.read_only:
        return failed_result(f"the call did not finish: {cause}.")
    return ToolResult(CallState.UNKNOWN, model_texts.unknown_outcome_result(cause), facts=ResultFacts(cause=cause))


def vetoed_result(hook: str, cause: str) -> ToolResult:
    return ToolResult(CallState.DENIED, f"Not run: the hook {hook} vetoed it: {cause}")


def result_id(call: ToolCall) -> str:
    """Return the name under which `read_attachment` reads the call's whole result."""
    return f"result-{call.id}"


def truncate_for_model(text: str, max_chars: int, name: str) -> str:
    """Cut out the middle of a long text, and tell the model that it can read the rest under this name."""
    return truncate_middle(
        text, max_chars, f"; read_attachment gives them under the name {name}, from offset {max_chars // 2}"
    )


def truncate_middle(text: str, max_chars: int, hint: str = "") -> str:
    """Cut out the middle of a long text. Both ends are kept, because headings and errors are there."""
    if len(text) <= max_chars:
        return text
    half = max_chars // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out{hint} …]\n{text[len(text) - half :]}"
