"""The user directory: who may use the bot and where, who is an admin, who has which role, and linked identities."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from agent.matching.patterns import MatchResult, PlacePattern, place_matches
from agent.permissions.groups import UserGroups
from agent.util.durations import Seconds
from storage.records import Person


def is_group(pattern: str) -> bool:
    return pattern.startswith("slack:@")


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _check_pattern(pattern: str) -> str:
    if is_group(pattern) and is_glob(pattern):
        raise ValueError(f'{pattern!r}: name a Slack user group by its whole handle, as in "slack:@sre"')
    if not re.fullmatch(r"\*|matrix:[@*]\S*|(slack|web|terminal|role|webhook|job|bot|ext):\S+", pattern):
        raise ValueError(f'{pattern!r} names nobody; write "slack:U123", "matrix:@ana:example.org" or "role:NAME"')
    return pattern.lower() if is_group(pattern) else pattern


PersonPattern = Annotated[str, AfterValidator(_check_pattern)]
PersonLists = Mapping[str, Sequence[PersonPattern]]
"""Named lists of people, as in the config's `[people]` and `[roles]`."""


class RateLimit(BaseModel, extra="forbid", frozen=True):
    """How many requests one person may make in a period."""

    requests: int = Field(ge=1)
    per: Seconds = 3600


class AccessSettings(BaseModel, extra="forbid", frozen=True):
    """The `[access]` section of the config: who may use the bot, where, and how often."""

    users: tuple[PersonPattern, ...] = ("slack:*",)
    admins: tuple[PersonPattern, ...] = ()
    blocked: tuple[PersonPattern, ...] = ()
    places: tuple[PlacePattern, ...] | None = None
    rate_limit: RateLimit | None = None


OPERATOR = Person("web:admin", "Operator")
"""Whoever signed in with the server's own login link."""
API_CALLER = Person("web:api", "API")
"""Whoever calls the API with the operator's token."""
# Anyone with the server's login link, its token or its shell runs the installation, and so is always an admin.
_OPERATORS = (OPERATOR.id, API_CALLER.id, "terminal:*")
NOWHERE = "nowhere:"
"""The place of a webhook's or a job's session that has no `deliver_to`."""
_ALWAYS_ALLOWED_PLACES = (*_OPERATORS, NOWHERE)


class UserDirectory:
    """Answers questions about people from the config: their access, their roles and their linked identities.

    A pattern is an id, a glob, a role (`role:NAME`) or a platform's user group (`slack:@sre`).
    """

    def __init__(
        self, access: AccessSettings, people: PersonLists, roles: PersonLists, groups: UserGroups | None = None
    ) -> None:
        self.access = access
        self.groups = groups or UserGroups()
        self._admins = (*access.admins, *_OPERATORS)
        self._roles = roles
        self._linked = {identity: tuple(identities) for identities in people.values() for identity in identities}

    def identities(self, person_id: str) -> tuple[str, ...]:
        """Return all the ids that the config links to this one, itself included."""
        return self._linked.get(person_id, (person_id,))

    def person_key(self, person: Person) -> str:
        """Return an id that is the same for all of one person's identities."""
        return self.identities(person.id)[0]

    def match(self, person: Person, patterns: Iterable[str]) -> MatchResult:
        """Match a person against patterns. The result is MAYBE for an unnamed guest and for an unreadable group."""
        return max(
            (self._match_pattern(person, pattern) for pattern in self._expand_roles(patterns)), default=MatchResult.NO
        )

    def matches(self, person: Person, patterns: Iterable[str]) -> bool:
        """Whether the person has a right that is given to these patterns. A blocked person has no right."""
        return self.match(person, patterns) is MatchResult.YES and not self.is_blocked(person)

    def is_blocked(self, person: Person) -> bool:
        """Whether `access.blocked` covers the person. An uncertain match blocks, as does an id in the wrong case."""
        if not self.access.blocked:
            return False
        # A bot that a place lists is known as both `bot:slack:B123` and `slack:B123`.
        forms = {person, replace(person, id=person.id.removeprefix("bot:"))}
        if any(self.match(form, self.access.blocked) is not MatchResult.NO for form in forms):
            return True
        identities = [identity.casefold() for form in forms for identity in self.identities(form.id)]
        patterns = self._expand_roles(self.access.blocked)
        return any(fnmatchcase(identity, pattern.casefold()) for pattern in patterns for identity in identities)

    def listed_people(self, patterns: Iterable[str]) -> Iterator[str]:
        """Yield the ids of the people whom these patterns list, without blocked people. A glob lists nobody."""
        for pattern in self._expand_roles(patterns):
            if is_glob(pattern):
                continue
            listed = self.groups.members(pattern) if is_group(pattern) else [pattern]
            yield from (person_id for person_id in listed if not self.is_blocked(Person(person_id, "")))

    def count_people(self, patterns: Iterable[str]) -> int | None:
        """Count the distinct people whom the patterns name. None if a glob or a group leaves the number open."""
        listed = list(self._expand_roles(patterns))
        open_ended = any(is_glob(pattern) or is_group(pattern) for pattern in listed)
        return None if open_ended else len({self.identities(pattern)[0] for pattern in listed})

    def is_admin(self, person: Person) -> bool:
        return self.matches(person, self._admins)

    def admits(self, person: Person) -> bool:
        """Whether the person may use the bot. A webhook, a job or a bot may, unless it is blocked."""
        if person.automatic:
            return not self.is_blocked(person)
        return self.matches(person, self.access.users) or self.is_admin(person)

    def admits_anyone_on(self, platform: str) -> bool:
        """Whether `access` lets in at least one person on that platform. Groups are assumed to have members."""
        patterns = self._expand_roles((*self.access.users, *self.access.admins))
        identities = (identity for pattern in patterns for identity in self.identities(pattern))
        candidates = (f"{platform}:*" if identity == "*" else identity for identity in identities)
        return any(
            identity.startswith(f"{platform}:") and not self.is_blocked(Person(identity, "")) for identity in candidates
        )

    def allows_place(self, names: Sequence[str]) -> bool:
        return self.access.places is None or place_matches(names, (*self.access.places, *_ALWAYS_ALLOWED_PLACES))

    def _expand_roles(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            if pattern.startswith("role:"):
                yield from self._roles.get(pattern.removeprefix("role:"), ())
            else:
                yield pattern

    def _match_pattern(self, person: Person, pattern: str) -> MatchResult:
        identities = self.identities(person.id)
        if pattern in identities:
            return MatchResult.YES
        if is_group(pattern):
            covered = any(member in identities for member in self.groups.members(pattern))
            is_on_slack = any(identity.startswith("slack:") for identity in identities)
            if is_on_slack and not (covered or self.groups.is_complete):
                return MatchResult.MAYBE
        else:
            covered = any(fnmatchcase(identity, pattern) for identity in identities)
        return MatchResult.MAYBE if covered and person.guest else MatchResult.from_bool(covered)
