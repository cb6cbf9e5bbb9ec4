"""Applies the budgets to a turn: whom its steps are counted against, and what happens when a budget runs out."""

from dataclasses import replace

from sqlalchemy import Connection

from agent import chores
from agent.budgets import Budgets, Standing, refusal
from agent.journal import Journal
from agent.models.contract import Tab
from agent.profile import Agent
from agent.steps import StepRecord
from agent.tasks import Tasks
from agent.turn import Setup
from storage import sessions
from storage.records import Chore, ChoreKind, Content, PostKind, Session, Turn, TurnState


def usage_purpose(session: Session, turn: Turn) -> str:
    """Return the label under which the turn's model calls appear in usage reports."""
    if session.parent_id:
        return "subagent" if session.name else "step"
    if turn.requester.automatic:
        return turn.requester.id.partition(":")[0]
    if session.aside_of:
        return "aside"
    return "job" if turn.quiet else "turn"


def new_record(tx: Journal, budgets: Budgets) -> StepRecord:
    """Create the record of the next step. The requester pays, and for a subagent or a job that is who started it."""
    turn = tx.turn
    payer = budgets.payer(turn.requester, tx.session, turn.id)
    return StepRecord(Tab(payer, background=turn.quiet or turn.requester.automatic), deletions=tx.session.deletions)


def store_record(conn: Connection, budgets: Budgets, session: Session, record: StepRecord, now: float) -> Session:
    """Store a step's usage and its updates to the session. Return the updated session."""
    budgets.settle(conn, record.usage, now)
    trimmed_to = max(record.session_updates.get("trimmed_to", 0), session.trimmed_to)
    updates = record.session_updates | {"trimmed_to": trimmed_to}
    changes = {name: value for name, value in updates.items() if value != getattr(session, name)}
    if changes:
        sessions.change(conn, session.id, **changes)
    return replace(session, **changes)  # type: ignore[arg-type]


def after_turn(tx: Journal, budgets: Budgets, last_record: StepRecord) -> None:
    """Post the budget warnings that are due, and queue a summary if the next turn will need room in the history."""
    turn = tx.turn
    session = tx.session
    warnings = budgets.news(tx.conn, turn.requester, session.places, tx.outlet.now, aloud=not turn.quiet)
    if warnings and not turn.quiet:
        tx.outlet.post(PostKind.NOTICE, Content("\n\n".join(warnings)))
    if last_record.history_is_crowded and not (session.parent_id or session.aside_of):
        chores.add(tx.outlet, Chore(session.id, ChoreKind.TIDY, turn.requester, turn.id))


def agent_within_budget(tx: Journal, services: Setup) -> Agent | None:
    """Return the turn's agent. If a budget is used up, switch to its cheaper model, or else fail the turn."""
    exhausted = _exhausted_budget(tx, services.budgets)
    if not exhausted:
        return tx.agent
    agent = services.roster.despite(tx.agent, exhausted)
    if agent:
        tx.set_model_label(agent.model.label)
    else:
        tx.end(TurnState.FAILED, "a budget is used up", text=f"⚠️ {refusal(exhausted, tx.outlet.now)}")
    return agent


def utility_model_within_budget(tx: Journal, services: Setup, record: StepRecord) -> Tasks | None:
    """Return the model that a step's tools may use, or None if the budgets allow none."""
    agent = services.roster.despite(tx.agent, _exhausted_budget(tx, services.budgets))
    return services.roster.tasks(agent, record.usage) if agent else None


def _exhausted_budget(tx: Journal, budgets: Budgets) -> Standing | None:
    return budgets.used_up(tx.conn, tx.turn.requester, tx.session.places, tx.outlet.now)
