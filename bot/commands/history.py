"""Commands that take the last exchange back."""

from dataclasses import replace

from agent import branching, wording
from agent.branching import Exchange
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands.session import idle_session
from storage import inputs, messages, runs, sessions, turns
from storage.deletion.markers import DELETED, EDITED
from storage.records import Input, Message, Mode, Role, RunState, Session

_AGAIN = "(Please answer this again.)"


def undo(visit: Visit, _: str) -> None:
    if last := _last(visit):
        session, exchange = last
        branching.take_back(visit.conn, session, exchange)
        tools = ", ".join(dict.fromkeys(f"`{call.tool}`" for call in exchange.effects))
        stays = f" What {tools} did is not undone, and I will ask before I repeat it." if tools else ""
        asked = wording.escape(wording.one_line(_request(exchange).text, 60))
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
    branching.take_back(visit.conn, session, exchange)
    sessions.change(visit.conn, session.id, places=visit.prepared.places)
    asked = [branching.as_input(m, Mode.PLAIN) for m in exchange.messages if m.role in (Role.REQUEST, Role.STEER)]
    again = [_as_last_edited(visit, each) for each in asked if each.text != DELETED]
    if visit.person.id not in (author.id for each in again for author in each.authors):
        # First, because the first is the requester, who decides the prompts.
        again.insert(0, Input(0, visit.person, _AGAIN, Mode.PLAIN, visit.now))
    for each in again:
        visit.services.steering.submit(visit.conn, session.id, each)


def _workflow_came_last(visit: Visit) -> bool:
    if not visit.binding:
        return False
    turn = turns.last(visit.conn, visit.binding.session_id)
    flows = runs.of_session(visit.conn, visit.binding.session_id)
    halted = [run for run in flows[-1:] if run.workflows and run.state in (RunState.FAILED, RunState.STOPPED)]
    return any(not turn or turn.started_at < run.created_at for run in halted)


def _request(exchange: Exchange) -> Message:
    asked = (each for each in exchange.messages if each.role is not Role.CONTEXT and each.text != _AGAIN)
    return next(asked, exchange.messages[0])


def _last(visit: Visit) -> tuple[Session, Exchange] | None:
    if not (session := idle_session(visit)):
        return None
    if not (exchange := branching.last_exchange(visit.conn, session)):
        visit.say("Nothing has been asked in this session yet.")
        return None
    return session, exchange


def _as_last_edited(visit: Visit, asked: Input) -> Input:
    if not asked.source or asked.text.startswith(EDITED):
        return asked
    where = (visit.conn, visit.thread.account, visit.thread.place, asked.source)
    versions = [each.text for _, each in messages.from_source(*where)]
    for _, waiting in inputs.from_source(*where):
        versions.append(waiting.text)
        inputs.remove(visit.conn, waiting.id)
    return replace(asked, text=wording.unedited(versions[-1]))
