"""Finds the person whom a model means by a name."""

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
    directory: UserDirectory
    named: Mapping[str, Sequence[str]]
    """The config's `[people]`."""

    def find(self, conn: Connection, session: Session, written: str) -> Person | None:
        """None for what names a place. A name must be one person's, of those in the conversation or in the config."""
        account, name = split_name(written)
        platform = platform_of(account)
        history = messages.path(conn, session.leaf_id, MAX_MESSAGES)
        heard_of = (each for message in history for each in (message.author, *message.mentions))
        known = {each.id: each for each in heard_of if each and each.id and not each.automatic}
        # Anyone can make another's id their name.
        if (id_ := _ID.fullmatch(name)) and (id_["matrix"] or platform or re.search(r"\d", name)):
            key = f"{id_.lastgroup}:{id_['slack'] or id_['matrix']}"
            return known.get(key) or Person(key, "someone")

        candidates = [*known.values(), *(Person(ids[0], key) for key, ids in self.named.items() if ids)]
        found = [each for each in candidates if each.name.casefold() == name.removeprefix("@").casefold()]
        if name.startswith(("#", "!")) or not (found or name.startswith("@")):
            return None
        if len({self.directory.person_key(each) for each in found}) != 1:
            raise ToolError(f"I can't tell who {name} is. Have the requester mention them, or give their id.")
        usable = [each for each in self.directory.identities(found[0].id) if each.startswith(platform or PLATFORMS)]
        if not usable:
            raise ToolError(f"I know of no account of {name} that I could write to.")
        return Person(min(usable, key=lambda each: not each.startswith(platform_of(session.account))), found[0].name)
