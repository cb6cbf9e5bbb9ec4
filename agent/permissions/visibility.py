"""Decides who may see stored content. Model requests, summaries, traces, exports, the console and the API use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Connection

from agent.permissions.matching import Fit
from agent.projects.registry import Projects
from storage.records import Origin, Person, Restriction, Rights
from storage.screening import MaySee


@dataclass(frozen=True)
class Visibility:
    projects: Projects

    def may_see(self, conn: Connection, people: Sequence[Person], origin: Origin) -> bool:
        """Whether each of these people meets every restriction, with the roles and projects that they have now.

        A restriction that can't be evaluated, such as a user group that can't be read, is not met.
        """
        return all(self._meets(conn, person, each) for each in origin for person in people)

    def for_people(self, conn: Connection, people: Sequence[Person]) -> MaySee:
        """`may_see` for the many items of one history, within one transaction."""
        return cache(lambda origin: self.may_see(conn, people, origin))

    def _meets(self, conn: Connection, person: Person, restriction: Restriction) -> bool:
        if restriction.owners and not any(self._is_or_manages(person, each) for each in restriction.owners):
            return False
        if restriction.project and self.projects.refusal(conn, restriction.project, [person]):
            return False
        return not restriction.rights or any(self._has(person, each) for each in restriction.rights)

    def _has(self, person: Person, rights: Rights) -> bool:
        directory = self.projects.directory
        if Person(rights.person, "").automatic and directory.is_admin(person):
            return True
        required = all(directory.matches(person, people) for people in rights.required)
        return required and directory.fit(person, rights.excluded) is Fit.NO

    def _is_or_manages(self, person: Person, owner: str) -> bool:
        """What a webhook or a configured job has produced is no person's private content, so admins may see it."""
        directory = self.projects.directory
        return owner in directory.identities(person.id) or (Person(owner, "").automatic and directory.is_admin(person))
