"""Finds the person whom a model means by a name or an id."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.context.history import MAX_MESSAGES
from agent.permissions.directory import UserDirectory
from agent.tools.base import ToolError
from bot.config.accounts import platform_of
from bot.runtime.places.finder import PLATFORMS, split_name
from storage.queries import messages
from storage.records import Person, Session

_ID = re.compile(r"@?(?P<slack>[UW][A-Z0-9]{2,})|(?P<matrix>@[^\s:]+:\S+)")


@dataclass(frozen=True)
class RecipientFinder:
    """Resolves the addressee of a direct message, among the people in a conversation and those in the config."""

    directory: UserDirectory
    named: Mapping[str, Sequence[str]]
    """The config's `[people]`: each person's name with their ids."""

    def find(self, conn: Connection, session: Session, written: str) -> Person | None:
        """Return the person who is meant, or None if `written` names a place. An unclear name raises `ToolError`."""
        account, name = split_name(written)
        platform = platform_of(account)
        participants = _participants(conn, session)
        # An id is checked first, because anyone can set their display name to another person's id.
        match = _ID.fullmatch(name)
        if match and (match["matrix"] or platform or re.search(r"\d", name)):
            person_id = f"{match.lastgroup}:{match['slack'] or match['matrix']}"
            return participants.get(person_id) or Person(person_id, "someone")

        candidates = [*participants.values(), *(Person(ids[0], key) for key, ids in self.named.items() if ids)]
        found = [person for person in candidates if person.name.casefold() == name.removeprefix("@").casefold()]
        if name.startswith(("#", "!")) or not (found or name.startswith("@")):
            return None
        if len({self.directory.person_key(person) for person in found}) != 1:
            raise ToolError(f"I can't tell who {name} is. Have the requester mention them, or give their id.")
        identities = self.directory.identities(found[0].id)
        usable = [identity for identity in identities if identity.startswith(platform or PLATFORMS)]
        if not usable:
            raise ToolError(f"I know of no account of {name} that I could write to.")
        on_own_platform = [identity for identity in usable if identity.startswith(platform_of(session.account))]
        return Person((on_own_platform or usable)[0], found[0].name)


def _participants(conn: Connection, session: Session) -> dict[str, Person]:
    """Return the people who have written or been mentioned in the conversation, by id."""
    history = messages.path(conn, session.leaf_id, MAX_MESSAGES)
    people = (person for message in history for person in (message.author, *message.mentions))
    return {person.id: person for person in people if person and person.id and not person.automatic}
