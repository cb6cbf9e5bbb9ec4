"""A turn's dealings with the budgets: whom its steps count against, and what happens when one runs out."""

from dataclasses import replace

from sqlalchemy import Connection

from agent import chores
from agent.budgets import Budgets, Standing, refusal
from agent.journal import Journal
from agent.models.contract import Tab
from agent.profile import Agent, Roster
from agent.steps import Notes
from agent.tasks import Tasks
from storage import sessions
from storage.records import Chore, ChoreKind, Content, PostKind, Session, Turn, TurnState


def purpose(session: Session, turn: Turn) -> str:
    if session.parent_id:
        return "subagent" if session.name else "step"
    if turn.requester.automatic:
        return turn.requester.id.partition(":")[0]
    return "aside" if session.aside_of else "job" if turn.quiet else "turn"


def open_notes(journal: Journal, budgets: Budgets) -> Notes:
    """A subagent's or a job's requester is whoever started it, so it is they who pay."""
    turn = journal.turn
    payer = budgets.payer(turn.requester, journal.session, turn.id)
    return Notes(Tab(payer, background=turn.quiet or turn.requester.automatic))


def store(conn: Connection, budgets: Budgets, session: Session, notes: Notes, now: float) -> Session:
    budgets.settle(conn, notes.tab, now)
    learned = notes.learned | {"trimmed_to": max(notes.learned.get("trimmed_to", 0), session.trimmed_to)}
    if changes := {name: value for name, value in learned.items() if value != getattr(session, name)}:
        sessions.change(conn, session.id, **changes)
    return replace(session, **changes)  # type: ignore[arg-type]


def follow_up(journal: Journal, budgets: Budgets, notes: Notes | None) -> None:
    """What is due once a turn has ended: word of the budgets, and room in the history for the next."""
    turn, session = journal.turn, journal.session
    if journal.active or not notes:
        return
    news = budgets.news(journal.conn, turn.requester, session.places, journal.outlet.now, aloud=not turn.quiet)
    if news and not turn.quiet:
        journal.outlet.post(PostKind.NOTICE, Content("\n\n".join(news)))
    if notes.crowded and not (session.parent_id or session.aside_of):
        chores.add(journal.outlet, Chore(session.id, ChoreKind.TIDY, turn.requester, turn.id))


def affordable(journal: Journal, budgets: Budgets, roster: Roster) -> Agent | None:
    """The turn's agent, perhaps on a cheaper model. None if a budget is used up, which ends the turn."""
    over = _used_up(journal, budgets)
    if agent := roster.despite(journal.agent, over):
        journal.answered_by = agent.model.label if over else journal.answered_by
    elif over:
        journal.end(TurnState.FAILED, "a budget is used up", text=f"⚠️ {refusal(over, journal.outlet.now)}")
    return agent


def affordable_tasks(journal: Journal, budgets: Budgets, roster: Roster, tab: Tab) -> Tasks | None:
    agent = roster.despite(journal.agent, _used_up(journal, budgets))
    return roster.tasks(agent, tab) if agent else None


def _used_up(journal: Journal, budgets: Budgets) -> Standing | None:
    return budgets.used_up(journal.conn, journal.turn.requester, journal.session.places, journal.outlet.now)
