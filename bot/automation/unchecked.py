"""Finds out whether a run that chose silence was able to look. If it was not, its silence would pass for good news."""

from collections.abc import Sequence

from agent.tools.missing import missing_tools
from agent.wording import escape, one_line
from bot.automation.errand import Errand
from storage import calls, sessions, tallies, turns
from storage.records import Call, CallState, Turn, TurnState

MOST_CAUSES = 5
WEBHOOK_QUIET_SECONDS = 900.0
"""How long a route says nothing more of the same causes, since its deliveries may come by the hundred."""
_FAILURES = {
    CallState.FAILED: "failed",
    CallState.DENIED: "was not allowed",
    CallState.UNKNOWN: "was cut off",
}


def notice(errand: Errand) -> str:
    """Markdown that says why the run's check was not made. Empty if nothing kept it from checking.

    It quotes no result, because the place may have readers who must not see one.
    """
    by_session = _turns_of(errand)
    causes = [cause for each in by_session for cause in _causes_in(each[-1])]
    made = [call for each in by_session for turn in each for call in calls.of_turn(errand.conn, turn.id)]
    causes += [f"the call of {one_line(call.tool, 64)} {_FAILURES[call.state]}" for call in _failed_for_good(made)]
    if not causes:
        return ""
    listed = "; ".join(list(dict.fromkeys(causes))[:MOST_CAUSES])
    return f"⚠️ The check could not run, or not in full: {escape(listed)}."


def is_repeat(errand: Errand, text: str) -> bool:
    """Whether the run's webhook route has posted this notice a short while ago. If not, it counts as posted now."""
    if errand.run.kind != "webhook":
        return False
    name = f"unchecked {errand.run.origin} {text}"
    if errand.now < tallies.take(errand.conn, name)[1] + WEBHOOK_QUIET_SECONDS:
        return True
    tallies.save(errand.conn, name, 0, errand.now)
    return False


def _turns_of(errand: Errand) -> list[list[Turn]]:
    """The run's turns, oldest first, for each session that has some: its own, its steps and its subagents."""
    run = errand.run
    assert run.session_id
    family = [run.session_id, *(each.id for each in sessions.descendants(errand.conn, run.session_id))]
    return [found for each in family if (found := turns.ended_since(errand.conn, each, run.created_at))]


def _causes_in(last: Turn) -> list[str]:
    causes = [missing_tools(last)]
    if last.state is TurnState.FAILED:
        causes.append("a subagent failed")
    elif last.cut:
        causes.append("the model did not finish")
    return [each for each in causes if each]


def _failed_for_good(made: Sequence[Call]) -> list[Call]:
    """The failed calls that the model did not make up for in a later answer.

    A success of the same tool makes up for one. So does any success, if the call was not even valid.
    """
    done = [each for each in made if each.state is CallState.DONE]

    def made_up_for(call: Call) -> bool:
        invalid = call.state is CallState.FAILED and not call.rule
        return any(each.message_id > call.message_id and (invalid or each.tool == call.tool) for each in done)

    return [each for each in made if each.state in _FAILURES and not made_up_for(each)]
