"""Commands that choose a thread's session."""

from sqlalchemy import Connection

from agent.context import branches
from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.bridge.visit import NotYet, Visit
from storage.queries import inputs, messages, runs, sessions, turns
from storage.records import InputMode, Session, Thread

MOST_LISTED = 30
NO_SESSION = "There is no session here yet. Each new mention of me starts a fresh one."


def waiting(visit: Visit, session_id: str) -> int:
    return sum(each.mode is not InputMode.CONTEXT for each in inputs.unread(visit.conn, session_id))


def ago(visit: Visit, at: float) -> str:
    return f"{format_duration(seconds)} ago" if (seconds := round(visit.now - at)) > 0 else "just now"


def idle_session(visit: Visit) -> Session | None:
    """The thread's session, locked. If there is none or it is at work, the person is told."""
    if not visit.binding:
        visit.say(NO_SESSION)
        return None
    session = sessions.lock(visit.conn, visit.binding.session_id)
    turn = turns.active(visit.conn, session.id)
    children = [
        turns.active(visit.conn, each.id) for each in sessions.descendants(visit.conn, session.id, at_work=True)
    ]
    if any(each and each.stopped_by for each in (turn, *children)):
        raise NotYet  # It ends in a moment.
    flows = any(run.workflows for run in runs.of_session(visit.conn, session.id, unfinished=True))
    if turn or children or flows or waiting(visit, session.id):
        visit.say("I am still working here. Wait for the answer, or `!stop` me first.")
        return None
    return session


def new(visit: Visit, _: str) -> None:
    if (visit.direct and not visit.binding) or idle_session(visit):
        left = " The last one's worktree stays with it, and `!switch` goes back." if _has_worktree(visit) else ""
        visit.new_session()
        visit.say(f"This is a new session. I have forgotten what came before, and what was approved.{left}")


def fork(visit: Visit, _: str) -> None:
    if (session := idle_session(visit)) and visit.binding:
        shared = " The two share one worktree." if _has_worktree(visit) else ""
        copy = branches.fork(visit.conn, session, visit.now, kind=session.kind, worktree=session.worktree_name)
        visit.bind(copy.id, visit.binding)
        number = [each.id for each in _here(visit)].index(session.id) + 1
        visit.say(
            f"We are now in a copy of the session. `!switch {number}` goes back to the original, as it is now.{shared}"
        )


def list_sessions(visit: Visit, _: str) -> None:
    if not visit.binding:
        visit.say(NO_SESSION)
        return
    lines = [
        f"{number}. {_title(visit, each)}{' **(current)**' if each.id == visit.binding.session_id else ''}"
        for number, each in list(enumerate(_here(visit), 1))[-MOST_LISTED:]
    ]
    visit.whisper("\n".join([*lines, "", "`!switch N` goes on in one of them."]))


def switch(visit: Visit, argument: str) -> None:
    if not (idle_session(visit) and visit.binding):
        return
    numbered = {str(number): each for number, each in enumerate(_here(visit), 1)}
    if session := numbered.get(argument):
        visit.bind(session.id, visit.binding)
        visit.say(f"We are now in session {argument}: {_title(visit, session)}")
    else:
        visit.say(f"Say which session, from 1 to {len(numbered)}: `!switch N`. `!list` shows them.")


def _has_worktree(visit: Visit) -> bool:
    session = sessions.get(visit.conn, visit.binding.session_id) if visit.binding else None
    return bool(session and session.project and visit.services.workdirs.worktree(session).exists)


def _here(visit: Visit) -> list[Session]:
    return switchable(visit.conn, visit.thread)


def switchable(conn: Connection, thread: Thread) -> list[Session]:
    """Only this thread's own, so that nothing said elsewhere can surface in it."""
    here = sessions.in_thread(conn, thread)
    return [s for s in here if not (s.aside_of or s.shown_in or s.private_to or s.parent_id or s.heading)]


def _title(visit: Visit, session: Session) -> str:
    if not (first := messages.first_request(visit.conn, session.id)):
        return "a copy, with nothing new in it" if session.leaf_id else "nothing asked yet"
    text = one_line(session.title or first.text or ", ".join(file.name for file in first.files), 60)
    return f"“{escape_markdown(text)}”, {ago(visit, first.created_at)}"
