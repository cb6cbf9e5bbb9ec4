"""Applies the rules on paths and URLs to the files and addresses themselves, whichever tool uses them.

Reading a file is judged as `read_file` of its real path, changing a file as `write_file` and `edit_file`, and
requesting a URL as `web_fetch`. Each is also judged as the calling tool, with that path or URL as its argument.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from agent.permissions.credential_files import holds_credentials
from agent.permissions.matching import Clause, Fit, holding_back, path_fit, url_fit


class Use(Enum):
    """What a call does to a file or a URL."""

    READ = auto()
    WRITE = auto()
    FETCH = auto()


JUDGED_AS = {Use.READ: ("read_file",), Use.WRITE: ("write_file", "edit_file"), Use.FETCH: ("web_fetch",)}
"""The tools whose rules apply to each kind of use, whichever tool is really called."""
ARGUMENTS = {Use.READ: ("path", "files"), Use.WRITE: ("path",), Use.FETCH: ("url",)}
"""The arguments by which a rule names a file or a URL."""
CREDENTIALS = -1
"""Takes the place of a rule's position when a file is held back because it usually holds credentials."""
WITHHELD = -2
"""Takes the place of a rule's position when a file is held back because of its origin."""


@dataclass(frozen=True)
class Resource:
    """A file or a URL, with what a call does to it. A file is named by its real path within the working folder."""

    use: Use
    name: str


@dataclass(frozen=True)
class Hold:
    """One reason why a file or a URL cannot be used freely."""

    rule: int
    """The rule's position in the config, or `CREDENTIALS_RULE` or `WITHHELD_RULE`."""
    denies: bool = False
    """Whether the use is forbidden. Otherwise it needs an approval."""
    general: bool = False
    """Whether the rule names no path or URL, and only catches what an earlier `allow` rule did not cover."""


@dataclass(frozen=True)
class Guard:
    """Decides which files and URLs one call may use. With no clauses it still protects credentials."""

    clauses: Mapping[Use, Sequence[Sequence[Clause]]] = field(default_factory=dict)
    """For each use, a list of clauses for each of the turn's authors and each tool that the use is judged as."""
    denying: Collection[int] = ()
    """The positions of the rules that deny."""
    approved: Collection[Resource] = ()
    """The resources that the call named, once any approval that they need has been given."""
    met: Collection[int] = ()
    """The positions of the general rules that the call's approval has met."""
    withheld: Collection[str] = ()
    """The files that the call may not use, because they were made from results that its authors may not see."""

    def holds(self, resource: Resource) -> list[Hold]:
        """Return the reasons why the resource cannot be used freely. The list is empty if it can."""
        match = partial(url_fit if resource.use is Use.FETCH else path_fit, resource.name)
        found = [
            Hold(clause.rule, clause.rule in self.denying, clause.globs is None)
            for clauses in self.clauses.get(resource.use, ())
            for clause in holding_back(clauses, match)
        ]
        if (
            resource.use is Use.READ
            and holds_credentials(resource.name)
            and not self._is_explicitly_allowed(resource.name)
        ):
            found.append(Hold(CREDENTIALS))
        if resource.use is not Use.FETCH and resource.name in self.withheld:
            found.append(Hold(WITHHELD, denies=True))
        if resource in self.approved:
            return [hold for hold in found if hold.denies]
        return [hold for hold in dict.fromkeys(found) if not (hold.general and hold.rule in self.met)]

    def refusal(self, resources: Iterable[Resource]) -> str | None:
        """Say why one of these resources may not be used, in words for the model. None if all of them may."""
        held = [(resource, hold) for resource in resources for hold in self.holds(resource)]
        if not held:
            return None
        resource, hold = max(held, key=lambda pair: pair[1].denies)
        if hold.rule == WITHHELD:
            return f"{resource.name} was made from results that are for people with other rights."
        if hold.denies:
            return f"The rules do not allow this use of {resource.name}."
        cause = "usually holds credentials" if hold.rule == CREDENTIALS else "is covered by a rule"
        return f"{resource.name} {cause}, so it needs an approval. Name it in a call of its own to ask for that."

    def allowing(self, resources: Iterable[Resource], met: Collection[int]) -> "Guard":
        """Return the guard for a call that may now run, with the resources that it named and the rules that it met."""
        return replace(self, approved=frozenset(resources), met=met)

    def url_clauses(self) -> Iterator[tuple[Clause, ...]]:
        """Yield the clauses on URLs with the approvals included, for a process that makes its own requests."""
        approved = tuple(resource.name.partition("#")[0] for resource in self.approved if resource.use is Use.FETCH)
        first = (Clause(CREDENTIALS, allows=True, globs=approved),) if approved else ()
        for clauses in self.clauses.get(Use.FETCH, ()):
            yield (*first, *(clause for clause in clauses if clause.globs is not None or clause.rule not in self.met))

    def _is_explicitly_allowed(self, path: str) -> bool:
        """Whether an `allow` rule names this credential file as such. A wide glob such as `src/*` does not."""

        def names_this_file(clause: Clause) -> bool:
            named = [glob for glob in clause.globs or () if holds_credentials(glob)]
            return clause.allows and clause.certain and path_fit(path, named) is Fit.YES

        return any(names_this_file(clause) for clauses in self.clauses.get(Use.READ, ()) for clause in clauses)
