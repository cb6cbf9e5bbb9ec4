"""Handles a step that a deletion overtook: the step began with content that is gone now, and may repeat it."""

from agent.journal import Journal
from agent.steps import Answered, Interrupted, Outcome, Ran, Waited
from agent.tools.running import Result
from storage.deletion.markers import REMOVED
from storage.records import Call


def without_deleted(journal: Journal, outcome: Outcome) -> Outcome:
    """The model is asked again, and a read is made again. A write keeps its outcome, but not a result in doubt."""
    match outcome:
        case Answered():
            return Waited()
        case Interrupted():
            return Interrupted("")
        case Ran(results):
            # A started read that gets no result is run again.
            return Ran(
                {call: _screened(journal, call, result) for call, result in results.items() if not call.read_only}
            )
    return outcome


def _screened(journal: Journal, call: Call, result: Result) -> Result:
    stored = next((each for each in journal.calls if each.id == call.id), call)
    if stored.arguments == call.arguments and not result.copies:
        return result
    return Result(result.state, REMOVED, wait=result.wait, ran=result.ran)
