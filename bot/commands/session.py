"""Commands about a thread's session."""

from agent.duration import spoken
from agent.wording import escape
from bot.bridge.visit import Visit
from storage import inputs, outbox, prompts, sessions, turns
from storage.records import Mode


def new(visit: Visit, _: str) -> None:
    if not (visit.binding or visit.direct):
        visit.say("There is no session here yet. Each new mention of me starts a fresh one.")
        return
    if visit.binding:
        session = sessions.lock(visit.conn, visit.binding.session_id)
        turn = turns.active(visit.conn, session.id)
        if (turn and not turn.stopped_by) or _waiting(visit, session.id):
            visit.say("I am still working here. Wait for the answer, or `!stop` me first.")
            return
    visit.new_session()
    visit.say("This is a new session. I have forgotten what came before, and what was approved.")


def status(visit: Visit, _: str) -> None:
    lines = [*_session_lines(visit), f"**Model:** {escape(visit.services.model)}"]
    for name, problem in visit.services.problems().items():
        lines.append(f"**{escape(name)}:** {'not connected; the log says why' if problem else 'connected'}")
    if visit.services.directory.is_admin(visit.person):
        for cause, count in outbox.refusals(visit.conn).items():
            lines.append(f"**Refused posts:** {count}, for {escape(cause)}")
    visit.say("\n".join(f"- {line}" for line in lines))


def _session_lines(visit: Visit) -> list[str]:
    if not visit.binding:
        running = len(turns.active_in(visit.conn, visit.thread.account, visit.thread.place))
        return [f"**Turns under way here:** {running}"]
    session_id = visit.binding.session_id
    lines = [f"**Session:** `{session_id}`"]
    asking = prompts.open_in(visit.conn, session_id)
    if turn := turns.active(visit.conn, session_id):
        doing = "waiting for approval" if asking else "working"
        age = spoken(round(visit.now - turn.started_at))
        lines.append(f"**Turn:** {doing}; {escape(turn.requester.name)} asked {age} ago")
    else:
        lines.append("**Turn:** idle")
    lines += [
        f"**Prompt** `{p.id}`: `{p.tool}`, open for another {spoken(round(p.deadline - visit.now))}" for p in asking
    ]
    if waiting := _waiting(visit, session_id):
        lines.append(f"**Messages waiting:** {waiting}")
    return lines


def _waiting(visit: Visit, session_id: str) -> int:
    return sum(each.mode is not Mode.CONTEXT for each in inputs.unread(visit.conn, session_id))
