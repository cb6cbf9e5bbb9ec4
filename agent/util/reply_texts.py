"""The fixed texts that a turn shows to people. Footers are plain text, and the rest is Markdown."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from agent.util.formatting import escape_markdown, one_line
from storage.records import CallProgress, CallState, Person, ToolCall

NEEDS_APPROVAL = "I need an approval to go on."
NEEDS_ANSWER = "I have a question first."
NEEDS_SUBAGENTS = "I am waiting for my subagents."
EMPTY_DRAFT = "…"
"""The text of a draft while the model has written nothing."""
NO_ANSWER = "The model had nothing to say."
NO_MORE_ROUNDS = "Cut short at the limit on tool calls."
OUT_OF_ROUNDS = "I reached the limit on tool calls for one turn without an answer. Tell me if I should go on."
NO_ROOM = (
    "My instructions alone fill the model's window of {tokens:,} tokens. "
    "An operator can shorten them, or raise `context_tokens`."
)

_CALL_LINES = {
    CallState.PENDING: "{} (waiting)",
    CallState.STARTED: "{} (running)",
    CallState.WAITING: "{} (waiting)",
    CallState.DONE: "✓ {}",
    CallState.FAILED: "✗ {} (failed)",
    CallState.DENIED: "✗ {} (denied)",
    CallState.SKIPPED: "{} (skipped)",
    CallState.LOOPED: "{} (skipped, a loop)",
    CallState.UNKNOWN: "? {} (outcome unknown)",
}
_PROGRESS_STATES: dict[CallState, Literal["pending", "running", "done"]] = {
    CallState.PENDING: "pending",
    CallState.WAITING: "pending",
    CallState.STARTED: "running",
    CallState.DONE: "done",
}
_MAX_CALL_LINES = 8


def progress_lines(calls: Sequence[ToolCall]) -> tuple[CallProgress, ...]:
    """Return a progress line for each of the latest calls, to show in a draft."""
    return tuple(
        CallProgress(str(call.id), one_line(call.tool, 64), _PROGRESS_STATES.get(call.state, "failed"))
        for call in calls[-_MAX_CALL_LINES:]
    )


def reply_footer(calls: Sequence[ToolCall], model: str, note: str = "") -> str:
    """Return the plain-text line under a reply: a note, the calls and how they ended, and the model's name."""
    counted = Counter(_CALL_LINES[call.state].format(one_line(call.tool, 64)) for call in calls)
    lines = [line if count == 1 else f"{line} ({count} times)" for line, count in counted.items()]
    if len(lines) > _MAX_CALL_LINES:
        lines = [f"{len(lines) - _MAX_CALL_LINES} more", *lines[-_MAX_CALL_LINES:]]
    return " · ".join(filter(None, (note, *lines, model)))


def shelved_reports_notice(reporters: Sequence[Person]) -> str:
    """Tell the thread that subagents' reports will not begin yet another turn."""
    names = escape_markdown(", ".join(reporter.name for reporter in reporters))
    return (
        f"{names} reported back. I have gone on by myself "
        "three times in a row, so I will read that when someone writes to me."
    )


def unknown_outcome_notice(call: ToolCall) -> str:
    return (
        f"⚠️ `{call.tool}` was cut off, and its outcome is unknown: it may or may not have taken effect. "
        "I won't run it again unless someone approves."
    )
