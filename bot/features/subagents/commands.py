"""The command for subagents."""

from dataclasses import replace

from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.features.subagents.service import subagent_states
from storage.queries import sessions
from storage.records import InputMode

TAKES = r"list|stop(\s+\S+)?|steer\s+\S+\s.+"
MOST_LISTED = 30


def subagents(visit: Visit, argument: str) -> None:
    verb, name, text, *_ = [*argument.split(maxsplit=2), "", "", ""]
    session = sessions.lock(visit.conn, visit.binding.session_id) if visit.binding else None
    if not (session and (known := subagent_states(visit.conn, session.id))):
        return visit.say("I have started no subagents here.")
    if verb.lower() in ("", "list"):
        lines = [f"- **{escape_markdown(child.name)}**: {state}" for child, state in known.items()][-MOST_LISTED:]
        return visit.say(
            "\n".join([*lines, "", "There are `!subagents stop [NAME]` and `!subagents steer NAME TEXT`."])
        )
    working = [child for child, state in known.items() if state == "working" and name.strip("`*") in ("", child.name)]
    if not working:
        return visit.say(f"No subagent{' of that name' if name else ''} is at work. `!subagents` lists them.")
    if verb.lower() == "stop":
        writer = SessionWriter(visit.conn, visit.services.dispatcher, session, visit.now)
        for child in working:
            visit.services.subagents.stop(writer, child, visit.person)
        return visit.say(f"Stopped {escape_markdown(', '.join(child.name for child in working))}.")
    if requests.take_on(visit):
        requests.hand_over(visit, working[0].id, replace(visit.said, text=text, mode=InputMode.PLAIN))
    return None
