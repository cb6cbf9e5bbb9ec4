"""Audiences: who can see a session's answers, and so what its turns may hear of."""

from agent.permissions.directory import Directory
from storage.records import Message, Role, Session, Turn


def of_session(session: Session) -> str:
    """Its one reader, or else its place. Empty if it posts nowhere."""
    if reader := session.private_to or session.direct_with:
        return f"person:{reader}"
    return _of_place(session)


def of_project(name: str) -> str:
    return f"project:{name}"


def heard_in(session: Session, directory: Directory) -> list[str]:
    """Going by who reads the answer, and never by who asked. Linked identities are one reader."""
    reader = session.private_to or session.direct_with
    people = [f"person:{each}" for each in directory.identities(reader)] if reader else []
    return list(filter(None, (*people, _of_place(session))))


def of_message(session: Session, turn: Turn, message: Message) -> str:
    """Empty for one that nobody has seen, or that is to leave no trace."""
    if session.aside_of or session.parent_id:
        return ""
    seen = not turn.quiet if message.role is Role.ASSISTANT else message.author and not message.author.automatic
    return of_session(session) if seen else ""


def _of_place(session: Session) -> str:
    return session.place and f"place:{session.account}:{session.place}"
