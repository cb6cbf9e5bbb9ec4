"""Decides who may see stored content. Model requests, summaries, traces, exports, the console and the API use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from sqlalchemy import Connection

from agent.matching.patterns import MatchResult
from agent.permissions.directory import UserDirectory
from storage.records import AuthorRights, Origin, Person, VisibilityRestriction
from storage.records.redaction import OriginCheck


class ProjectAccessCheck(Protocol):
    """Returns the reason why these people may not work in a project, or None if they may."""

    def __call__(self, conn: Connection, project: str, people: Sequence[Person], /) -> str | None: ...


@dataclass(frozen=True)
class ContentVisibility:
    """Decides whether people may see stored content, from the restrictions that were recorded as its origin."""

    directory: UserDirectory
    project_refusal: ProjectAccessCheck

    def may_see(self, conn: Connection, people: Sequence[Person], origin: Origin) -> bool:
        """Whether each of these people meets every restriction, with the roles and projects that they have now.

        A restriction that cannot be evaluated, such as a user group that cannot be read, is not met.
        """
        return all(self._meets(conn, person, restriction) for restriction in origin for person in people)

    def for_people(self, conn: Connection, people: Sequence[Person]) -> OriginCheck:
        """Return a cached `may_see`, for checking the many items of one history within one transaction."""
        return cache(lambda origin: self.may_see(conn, people, origin))

    def _meets(self, conn: Connection, person: Person, restriction: VisibilityRestriction) -> bool:
        if restriction.owners and not any(self._is_or_manages(person, owner) for owner in restriction.owners):
            return False
        if restriction.project and self.project_refusal(conn, restriction.project, [person]):
            return False
        return not restriction.rights or any(self._has_rights(person, rights) for rights in restriction.rights)

    def _has_rights(self, person: Person, rights: AuthorRights) -> bool:
        if self._manages(person, rights.person):
            return True
        has_required = all(self.directory.matches(person, patterns) for patterns in rights.required)
        return has_required and self.directory.match(person, rights.excluded) is MatchResult.NO

    def _is_or_manages(self, person: Person, owner: str) -> bool:
        return owner in self.directory.identities(person.id) or self._manages(person, owner)

    def _manages(self, person: Person, owner: str) -> bool:
        """Whether the owner is a webhook or a configured job, and the person an admin. Such content is not private."""
        return Person(owner, "").automatic and self.directory.is_admin(person)
