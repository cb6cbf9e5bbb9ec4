"""Applies the budgets to a turn: whom its steps are counted against, and what happens when a budget runs out."""

from dataclasses import replace

from sqlalchemy import Connection

from agent.context.utility_model import UtilityModel
from agent.llm.base import UsageTracker
from agent.permissions.budgets import BudgetService, BudgetStatus, refusal_text
from agent.profiles.registry import Agent
from agent.turn import chore_worker
from agent.turn.services import TurnServices
from agent.turn.steps import StepRecord
from agent.turn.transaction import TurnTransaction
from storage.queries import sessions
from storage.records import Chore, ChoreKind, PostContent, PostKind, Session, Turn, TurnState


def usage_purpose(session: Session, turn: Turn) -> str:
    """Return the label under which the turn's model calls appear in usage reports."""
    if session.parent_id:
        return "subagent" if session.name else "step"
    if turn.requester.automatic:
        return turn.requester.id.partition(":")[0]
    if session.aside_of:
        return "aside"
    return "job" if turn.quiet else "turn"


def new_record(tx: TurnTransaction, budgets: BudgetService) -> StepRecord:
    """Create the record of the next step. The requester pays, and for a subagent or a job that is who started it."""
    turn = tx.turn
    payer = budgets.payer(turn.requester, tx.session, turn.id)
    return StepRecord(
        UsageTracker(payer, background=turn.quiet or turn.requester.automatic), deletions=tx.session.deletions
    )


def store_record(conn: Connection, budgets: BudgetService, session: Session, record: StepRecord, now: float) -> Session:
    """Store a step's usage and its updates to the session. Return the updated session."""
    budgets.record_usage(conn, record.usage, now)
    trimmed_to = max(record.session_updates.get("trimmed_to", 0), session.trimmed_to)
    updates = record.session_updates | {"trimmed_to": trimmed_to}
    changes = {name: value for name, value in updates.items() if value != getattr(session, name)}
    if changes:
        sessions.change(conn, session.id, **changes)
    return replace(session, **changes)  # type: ignore[arg-type]


def after_turn(tx: TurnTransaction, budgets: BudgetService, last_record: StepRecord) -> None:
    """Post the budget warnings that are due, and queue a summary if the next turn will need room in the history."""
    turn = tx.turn
    session = tx.session
    warnings = budgets.take_warnings(tx.conn, turn.requester, session.places, tx.writer.now, aloud=not turn.quiet)
    if warnings and not turn.quiet:
        tx.writer.post(PostKind.NOTICE, PostContent("\n\n".join(warnings)))
    if last_record.history_is_crowded and not (session.parent_id or session.aside_of):
        chore_worker.queue_chore(tx.writer, Chore(session.id, ChoreKind.TIDY, turn.requester, turn.id))


def agent_within_budget(tx: TurnTransaction, services: TurnServices) -> Agent | None:
    """Return the turn's agent. If a budget is used up, switch to its cheaper model, or else fail the turn."""
    exhausted = _exhausted_budget(tx, services.budgets)
    if not exhausted:
        return tx.agent
    agent = services.agent_registry.within_budget(tx.agent, exhausted)
    if agent:
        tx.set_model_label(agent.model.label)
    else:
        tx.end(TurnState.FAILED, "a budget is used up", text=f"⚠️ {refusal_text(exhausted, tx.writer.now)}")
    return agent


def utility_model_within_budget(tx: TurnTransaction, services: TurnServices, record: StepRecord) -> UtilityModel | None:
    """Return the model that a step's tools may use, or None if the budgets allow none."""
    agent = services.agent_registry.within_budget(tx.agent, _exhausted_budget(tx, services.budgets))
    return services.agent_registry.utility_model(agent, record.usage) if agent else None


def _exhausted_budget(tx: TurnTransaction, budgets: BudgetService) -> BudgetStatus | None:
    return budgets.exhausted_budget(tx.conn, tx.turn.requester, tx.session.places, tx.writer.now)
