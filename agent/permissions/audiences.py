"""Audiences: who can see a session's answers, and therefore which memories and past messages its turns may use.

An audience is a stored string: `person:ID`, `place:ACCOUNT:ID` or `project:NAME`.
"""

from agent.permissions.directory import UserDirectory
from storage.records import Message, MessageRole, Session, Turn


def session_audience(session: Session) -> str:
    """Return the session's one reader if it is private, or else its place. Empty if it posts nowhere."""
    reader = session.private_to or session.direct_with
    return f"person:{reader}" if reader else _place_audience(session)


def project_audience(name: str) -> str:
    return f"project:{name}"


def readable_audiences(session: Session, directory: UserDirectory) -> list[str]:
    """Return the audiences whose content the session may use.

    This depends on who can read the answer, never on who asked. A person's linked identities count as one reader.
    """
    reader = session.private_to or session.direct_with
    people = [f"person:{identity}" for identity in directory.identities(reader)] if reader else []
    return list(filter(None, (*people, _place_audience(session))))


def message_audience(session: Session, turn: Turn, message: Message) -> str:
    """Return the audience under which a message can be found later.

    It is empty for a message that nobody has seen, and for a side question, which must leave no trace.
    """
    if session.aside_of or session.parent_id:
        return ""
    seen = not turn.quiet if message.role is MessageRole.ASSISTANT else message.author and not message.author.automatic
    return session_audience(session) if seen else ""


def _place_audience(session: Session) -> str:
    return f"place:{session.account}:{session.place}" if session.place else ""
