"""Handles a deletion that happened during a step. The step had read the deleted content, and may repeat it."""

from agent.tools.execution import ToolResult
from agent.turn.steps import ModelAnswered, ModelInterrupted, NothingToStore, StepOutcome, ToolsRan
from agent.turn.transaction import TurnTransaction
from storage.deletion.markers import REMOVED
from storage.records import ToolCall


def without_deleted_content(tx: TurnTransaction, outcome: StepOutcome) -> StepOutcome:
    """Return the outcome without any text that may repeat what was deleted.

    The model's answer and the results of reads are dropped, so those calls are made again. A write must not run again,
    so it keeps its state, and loses its result's text if that is in doubt.
    """
    match outcome:
        case ModelAnswered():
            return NothingToStore()
        case ModelInterrupted():
            return ModelInterrupted("")
        case ToolsRan(results):
            # A read that is marked as started and gets no result is run again.
            return ToolsRan(
                {call: _screen_result(tx, call, result) for call, result in results.items() if not call.read_only}
            )
    return outcome


def _screen_result(tx: TurnTransaction, call: ToolCall, result: ToolResult) -> ToolResult:
    """Remove the result's text if the deletion changed the call's stored arguments, or if it copies anything."""
    stored = next((other for other in tx.calls if other.id == call.id), call)
    if stored.arguments == call.arguments and not result.copies:
        return result
    return ToolResult(result.state, REMOVED, wait=result.wait, timing=result.timing)
