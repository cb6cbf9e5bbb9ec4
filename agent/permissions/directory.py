"""Who is let in, who is an admin, who has which role, and which identities are one person."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from storage.records import Person


def _check_pattern(pattern: str) -> str:
    if pattern.startswith("slack:@"):
        raise ValueError(f'{pattern!r}: name Slack people by their member id, as in "slack:U012ABC"')
    if not re.fullmatch(r"\*|matrix:[@*]\S*|(slack|web|terminal|role):\S+", pattern):
        raise ValueError(f'{pattern!r} names nobody; write "slack:U123", "matrix:@ana:example.org" or "role:NAME"')
    return pattern


PersonPattern = Annotated[str, AfterValidator(_check_pattern)]
Groups = Mapping[str, Sequence[PersonPattern]]


class AccessSettings(BaseModel, extra="forbid", frozen=True):
    users: tuple[PersonPattern, ...] = ("slack:*",)
    admins: tuple[PersonPattern, ...] = ()


# Whoever has the server's login link or its shell runs the installation.
_OPERATORS = ("web:admin", "terminal:*")


class Directory:
    def __init__(self, access: AccessSettings, people: Groups, roles: Groups) -> None:
        self._users = access.users
        self._admins = (*access.admins, *_OPERATORS)
        self._roles = roles
        self._linked = {identity: tuple(identities) for identities in people.values() for identity in identities}

    def key(self, person: Person) -> str:
        """The same for all of one person's identities."""
        return self._linked.get(person.id, (person.id,))[0]

    def matches(self, person: Person, patterns: Iterable[str]) -> bool:
        """A guest matches only by name, never by a glob."""
        identities = self._linked.get(person.id, (person.id,))
        return any(
            self.matches(person, self._roles.get(pattern.removeprefix("role:"), ()))
            if pattern.startswith("role:")
            else pattern in identities or (not person.guest and any(fnmatchcase(i, pattern) for i in identities))
            for pattern in patterns
        )

    def is_admin(self, person: Person) -> bool:
        return self.matches(person, self._admins)

    def admits(self, person: Person) -> bool:
        return self.matches(person, self._users) or self.is_admin(person)
