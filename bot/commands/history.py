"""Commands that take the last exchange back."""

from dataclasses import replace

from agent.context import branches
from agent.context.branches import TurnHistory
from agent.util import formatting
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands.session import idle_session
from storage.deletion.markers import DELETED, EDITED
from storage.queries import inputs, messages, runs, sessions, turns
from storage.records import InputMode, Message, MessageRole, PendingMessage, RunState, Session

_AGAIN = "(Please answer this again.)"


def undo(visit: Visit, _: str) -> None:
    if last := _last(visit):
        session, exchange = last
        branches.undo_turn(visit.conn, session, exchange)
        tools = ", ".join(dict.fromkeys(f"`{call.tool}`" for call in exchange.effects))
        stays = f" What {tools} did is not undone, and I will ask before I repeat it." if tools else ""
        asked = formatting.escape_markdown(formatting.one_line(_request(exchange).text, 60))
        visit.say(f"I have forgotten “{asked}” and my answer to it.{stays}")


def retry(visit: Visit, _: str) -> None:
    """Whoever retries another's request joins its authors, so that they gain no right by it."""
    if _workflow_came_last(visit):
        visit.say("The last thing here was a workflow. `!workflow resume` goes on with it.")
        return
    if not (last := _last(visit)):
        return
    session, exchange = last
    if _request(exchange).text == DELETED:
        visit.say("The last request was deleted, so there is nothing to ask again.")
        return
    if not requests.take_on(visit):
        return
    branches.undo_turn(visit.conn, session, exchange)
    sessions.change(visit.conn, session.id, places=visit.prepared.places)
    asked = [
        branches.as_input(m, InputMode.PLAIN)
        for m in exchange.messages
        if m.role in (MessageRole.REQUEST, MessageRole.STEER)
    ]
    again = [_as_last_edited(visit, each) for each in asked if each.text != DELETED]
    if visit.person.id not in (author.id for each in again for author in each.authors):
        # First, because the first is the requester, who decides the prompts.
        again.insert(0, PendingMessage(0, visit.person, _AGAIN, InputMode.PLAIN, visit.now))
    for each in again:
        visit.services.steering.submit(visit.conn, session.id, each)


def _workflow_came_last(visit: Visit) -> bool:
    if not visit.binding:
        return False
    turn = turns.last(visit.conn, visit.binding.session_id)
    flows = runs.of_session(visit.conn, visit.binding.session_id)
    halted = [run for run in flows[-1:] if run.workflows and run.state in (RunState.FAILED, RunState.STOPPED)]
    return any(not turn or turn.started_at < run.created_at for run in halted)


def _request(exchange: TurnHistory) -> Message:
    asked = (each for each in exchange.messages if each.role is not MessageRole.CONTEXT and each.text != _AGAIN)
    return next(asked, exchange.messages[0])


def _last(visit: Visit) -> tuple[Session, TurnHistory] | None:
    if not (session := idle_session(visit)):
        return None
    if not (exchange := branches.last_turn(visit.conn, session)):
        visit.say("Nothing has been asked in this session yet.")
        return None
    return session, exchange


def _as_last_edited(visit: Visit, asked: PendingMessage) -> PendingMessage:
    if not asked.source or asked.text.startswith(EDITED):
        return asked
    where = (visit.conn, visit.thread.account, visit.thread.place, asked.source)
    versions = [each.text for _, each in messages.from_source(*where)]
    for _, waiting in inputs.from_source(*where):
        versions.append(waiting.text)
        inputs.remove(visit.conn, waiting.id)
    return replace(asked, text=formatting.strip_edit_marks(versions[-1]))
