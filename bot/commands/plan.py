"""The command for plan mode."""

from agent.permissions.approvals import user_prompts
from agent.sessions.writer import SessionWriter
from bot.bridge import requests
from bot.bridge.visit import Visit
from storage.queries import prompts, sessions, turns
from storage.records import InputMode, PromptKind, Session


def plan(visit: Visit, text: str) -> None:
    if text.lower() not in ("", "on", "off"):
        requests.submit(visit, text, InputMode.PLAIN, plans=True)
    elif visit.slash and not visit.binding:
        visit.say("Say what I should plan: `!plan TEXT`.")
    else:
        session = sessions.lock(visit.conn, (visit.binding or visit.new_session()).session_id)
        if text.lower() != "off":
            _switch(visit, session, planning=True)
        elif _may_end(visit, session):
            _switch(visit, session, planning=False)
        else:
            visit.tell("While I am at work, only whoever asked me, or an admin, can end plan mode.")


def _may_end(visit: Visit, session: Session) -> bool:
    """The same people who could approve the plan."""
    turn = turns.active(visit.conn, session.id)
    return not turn or visit.is_or_outranks(turn.requester)


def _switch(visit: Visit, session: Session, *, planning: bool) -> None:
    writer = SessionWriter(visit.conn, visit.services.dispatcher, session, visit.now)
    sessions.change(visit.conn, session.id, planning=planning)
    writer.audit("plan mode on" if planning else "plan mode off", visit.person, None, "plan mode", "")
    for prompt in prompts.open_in(visit.conn, session.id):
        if prompt.kind is PromptKind.PLAN and not planning:
            user_prompts.withdraw_prompt(writer, prompt, f"{visit.person.name} ended plan mode")
    visit.services.dispatcher.wake(visit.conn, session)
    on = "Plan mode is on. I only read until my plan is approved, or until `!plan off`."
    visit.say(on if planning else "Plan mode is off. The usual rules apply.")
