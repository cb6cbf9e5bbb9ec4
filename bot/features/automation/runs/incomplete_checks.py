"""Finds out whether a run that chose to stay silent was really able to check.

If a tool failed or was missing, the silence would be mistaken for good news, so the run posts a notice instead.
"""

from collections.abc import Sequence

from agent.tools.missing_tools import describe_missing_tools
from agent.util.formatting import escape_markdown, one_line
from bot.features.automation.runs.transaction import RunTransaction
from storage.queries import calls, counters, sessions, turns
from storage.records import CallState, ToolCall, Turn, TurnState

MAX_CAUSES = 5
WEBHOOK_QUIET_SECONDS = 900.0
"""How long a route does not repeat a notice, since its deliveries may come by the hundred."""
_FAILURE_TEXTS = {
    CallState.FAILED: "failed",
    CallState.DENIED: "was not allowed",
    CallState.UNKNOWN: "was cut off",
}


def incomplete_check_notice(tx: RunTransaction) -> str:
    """Return Markdown that says what kept the run from checking, or an empty text if nothing did.

    It quotes no tool result, because the place may have readers who must not see one.
    """
    causes: list[str] = []
    tool_calls: list[ToolCall] = []
    for session_turns in _turns_by_session(tx):
        causes += _causes_in(session_turns[-1])
        tool_calls += [call for turn in session_turns for call in calls.of_turn(tx.conn, turn.id)]
    for call in _unrecovered_failures(tool_calls):
        causes.append(f"the call of {one_line(call.tool, 64)} {_FAILURE_TEXTS[call.state]}")
    if not causes:
        return ""
    distinct_causes = list(dict.fromkeys(causes))[:MAX_CAUSES]
    return f"⚠️ The check could not run, or not in full: {escape_markdown('; '.join(distinct_causes))}."


def claim_notice(tx: RunTransaction, notice: str) -> bool:
    """Return whether to post the notice, and if so record that. A webhook route does not repeat a recent notice."""
    if tx.run.kind != "webhook":
        return True
    name = f"unchecked {tx.run.origin} {notice}"
    _, last_posted_at = counters.lock(tx.conn, name)
    if tx.now < last_posted_at + WEBHOOK_QUIET_SECONDS:
        return False
    counters.save(tx.conn, name, 0, tx.now)
    return True


def _turns_by_session(tx: RunTransaction) -> list[list[Turn]]:
    """Return the run's turns, oldest first, in its own session and in those of its steps and subagents."""
    run = tx.run
    assert run.session_id
    session_ids = [run.session_id, *(child.id for child in sessions.descendants(tx.conn, run.session_id))]
    found = (turns.ended_since(tx.conn, session_id, run.created_at) for session_id in session_ids)
    return [session_turns for session_turns in found if session_turns]


def _causes_in(last_turn: Turn) -> list[str]:
    causes = [describe_missing_tools(last_turn)]
    if last_turn.state is TurnState.FAILED:
        causes.append("a subagent failed")
    elif last_turn.cut:
        causes.append("the model did not finish")
    return [cause for cause in causes if cause]


def _unrecovered_failures(tool_calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Return the failed calls that the model did not make up for in a later answer.

    A later success of the same tool makes up for a failure. If the call was not even valid, any later success does.
    """
    successes = [call for call in tool_calls if call.state is CallState.DONE]

    def is_recovered(failure: ToolCall) -> bool:
        was_invalid = failure.state is CallState.FAILED and not failure.rule
        later = (call for call in successes if call.message_id > failure.message_id)
        return any(was_invalid or call.tool == failure.tool for call in later)

    return [call for call in tool_calls if call.state in _FAILURE_TEXTS and not is_recovered(call)]
