"""Who is let in and where, who is an admin, who has which role, and which identities are one person."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from agent.duration import Seconds
from agent.permissions.groups import Groups
from agent.permissions.matching import Fit, PlacePattern, place_fits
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
Lists = Mapping[str, Sequence[PersonPattern]]


class RateLimit(BaseModel, extra="forbid", frozen=True):
    requests: int = Field(ge=1)
    per: Seconds = 3600


class AccessSettings(BaseModel, extra="forbid", frozen=True):
    users: tuple[PersonPattern, ...] = ("slack:*",)
    admins: tuple[PersonPattern, ...] = ()
    blocked: tuple[PersonPattern, ...] = ()
    places: tuple[PlacePattern, ...] | None = None
    rate_limit: RateLimit | None = None


OPERATOR, API = Person("web:admin", "Operator"), Person("web:api", "API")
# Whoever has the server's login link, its token or its shell runs the installation.
_OPERATORS = (OPERATOR.id, API.id, "terminal:*")
NOWHERE = "nowhere:"
"""The place of a webhook's or a job's session that has no `deliver_to`."""
_OWN_PLACES = (*_OPERATORS, NOWHERE)


class Directory:
    def __init__(self, access: AccessSettings, people: Lists, roles: Lists, groups: Groups | None = None) -> None:
        self.access = access
        self.groups = groups or Groups()
        self._admins = (*access.admins, *_OPERATORS)
        self._roles = roles
        self._linked = {identity: tuple(identities) for identities in people.values() for identity in identities}

    def identities(self, person_id: str) -> tuple[str, ...]:
        return self._linked.get(person_id, (person_id,))

    def key(self, person: Person) -> str:
        """The same for all of one person's identities."""
        return self.identities(person.id)[0]

    def fit(self, person: Person, patterns: Iterable[str]) -> Fit:
        """It is in doubt for a guest who is not named, and for a group that can't be read."""
        return max((self._fit(person, pattern) for pattern in self._without_roles(patterns)), default=Fit.NO)

    def matches(self, person: Person, patterns: Iterable[str]) -> bool:
        """Whether the person has a right that is given to these patterns. A blocked person has no right."""
        return self.fit(person, patterns) is Fit.YES and not self.blocks(person)

    def blocks(self, person: Person) -> bool:
        """Whether `access.blocked` covers the person. Doubt blocks, and so does an id written in the wrong case."""
        if not self.access.blocked:
            return False
        # A bot that a place lists is both `bot:slack:B123` and `slack:B123`.
        forms = {person, replace(person, id=person.id.removeprefix("bot:"))}
        if any(self.fit(each, self.access.blocked) is not Fit.NO for each in forms):
            return True
        identities = [identity.casefold() for each in forms for identity in self.identities(each.id)]
        patterns = self._without_roles(self.access.blocked)
        return any(fnmatchcase(identity, pattern.casefold()) for pattern in patterns for identity in identities)

    def named(self, patterns: Iterable[str]) -> Iterator[str]:
        """The ids of the people whom these patterns list, without blocked people. A glob lists nobody."""
        for pattern in self._without_roles(patterns):
            listed = self.groups.members(pattern) if is_group(pattern) else () if is_glob(pattern) else (pattern,)
            yield from (each for each in listed if not self.blocks(Person(each, "")))

    def most_people(self, patterns: Iterable[str]) -> int | None:
        """None if a glob or a group leaves it open."""
        listed = list(self._without_roles(patterns))
        open_ended = any(is_glob(each) or is_group(each) for each in listed)
        return None if open_ended else len({self.identities(each)[0] for each in listed})

    def is_admin(self, person: Person) -> bool:
        return self.matches(person, self._admins)

    def admits(self, person: Person) -> bool:
        if person.automatic:
            return not self.blocks(person)
        return self.matches(person, self.access.users) or self.is_admin(person)

    def admits_anyone_on(self, platform: str) -> bool:
        """Whether `access` lets in at least one person on that platform. Groups are assumed to have members."""
        patterns = self._without_roles((*self.access.users, *self.access.admins))
        identities = (each for pattern in patterns for each in self.identities(pattern))
        candidates = (f"{platform}:*" if each == "*" else each for each in identities)
        return any(each.startswith(f"{platform}:") and not self.blocks(Person(each, "")) for each in candidates)

    def allows_place(self, names: Sequence[str]) -> bool:
        return self.access.places is None or place_fits(names, (*self.access.places, *_OWN_PLACES))

    def _without_roles(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            yield from self._roles.get(pattern.removeprefix("role:"), ()) if pattern.startswith("role:") else (pattern,)

    def _fit(self, person: Person, pattern: str) -> Fit:
        identities = self.identities(person.id)
        if pattern in identities:
            return Fit.YES
        if is_group(pattern):
            covered = any(member in identities for member in self.groups.members(pattern))
            if not (covered or self.groups.complete) and any(each.startswith("slack:") for each in identities):
                return Fit.MAYBE
        else:
            covered = any(fnmatchcase(each, pattern) for each in identities)
        return Fit.MAYBE if covered and person.guest else Fit.of(covered)
