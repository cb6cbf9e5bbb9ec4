"""Applies the rules on paths and URLs to the files and addresses themselves, whichever tool uses them.

Reading a file is judged as `read_file` of its real path, changing a file as `write_file` and `edit_file`, and
requesting a URL as `web_fetch`. Each is also judged as the calling tool, with that path or URL as its argument.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from functools import partial

from agent.matching.credential_files import is_credential_file
from agent.matching.patterns import MatchResult, ResourceClause, match_path, match_url, restricting_clauses


class ResourceUse(Enum):
    """What a call does to a file or a URL."""

    READ = auto()
    WRITE = auto()
    FETCH = auto()


TOOLS_FOR_USE = {
    ResourceUse.READ: ("read_file",),
    ResourceUse.WRITE: ("write_file", "edit_file"),
    ResourceUse.FETCH: ("web_fetch",),
}
"""The tools whose rules apply to each kind of use, whichever tool is really called."""
ARGUMENTS_FOR_USE = {ResourceUse.READ: ("path", "files"), ResourceUse.WRITE: ("path",), ResourceUse.FETCH: ("url",)}
"""The arguments by which a rule names a file or a URL."""
CREDENTIALS_RULE = -1
"""Takes the place of a rule's position when a file is held back because it usually holds credentials."""
WITHHELD_RULE = -2
"""Takes the place of a rule's position when a file is held back because of its origin."""


@dataclass(frozen=True)
class GuardedResource:
    """A file or a URL, with what a call does to it. A file is named by its real path within the working folder."""

    use: ResourceUse
    name: str


@dataclass(frozen=True)
class ResourceRestriction:
    """One reason why a file or a URL cannot be used freely."""

    rule: int
    """The rule's position in the config, or `CREDENTIALS_RULE` or `WITHHELD_RULE`."""
    denies: bool = False
    """Whether the use is forbidden. Otherwise it needs an approval."""
    general: bool = False
    """Whether the rule names no path or URL, and only catches what an earlier `allow` rule did not cover."""


@dataclass(frozen=True)
class ResourceGuard:
    """Decides which files and URLs one call may use. With no clauses it still protects credentials."""

    clauses: Mapping[ResourceUse, Sequence[Sequence[ResourceClause]]] = field(default_factory=dict)
    """For each use, a list of clauses for each of the turn's authors and each tool that the use is judged as."""
    denying: Collection[int] = ()
    """The positions of the rules that deny."""
    _: KW_ONLY
    approved: Collection[GuardedResource] = ()
    """The resources that the call named, once any approval that they need has been given."""
    met: Collection[int] = ()
    """The positions of the general rules that the call's approval has met."""
    withheld: Collection[str] = ()
    """The files that the call may not use, because they were made from results that its authors may not see."""

    def holds_on(self, resource: GuardedResource) -> list[ResourceRestriction]:
        """Return the reasons why the resource cannot be used freely. The list is empty if it can."""
        match = partial(match_url if resource.use is ResourceUse.FETCH else match_path, resource.name)
        found = [
            ResourceRestriction(clause.rule, clause.rule in self.denying, clause.globs is None)
            for clauses in self.clauses.get(resource.use, ())
            for clause in restricting_clauses(clauses, match)
        ]
        if (
            resource.use is ResourceUse.READ
            and is_credential_file(resource.name)
            and not self._is_explicitly_allowed(resource.name)
        ):
            found.append(ResourceRestriction(CREDENTIALS_RULE))
        if resource.use is not ResourceUse.FETCH and resource.name in self.withheld:
            found.append(ResourceRestriction(WITHHELD_RULE, denies=True))
        if resource in self.approved:
            return [hold for hold in found if hold.denies]
        return [hold for hold in dict.fromkeys(found) if not (hold.general and hold.rule in self.met)]

    def refusal_reason(self, resources: Iterable[GuardedResource]) -> str | None:
        """Say why one of these resources may not be used, in words for the model. None if all of them may."""
        held = [(resource, hold) for resource in resources for hold in self.holds_on(resource)]
        if not held:
            return None
        resource, hold = max(held, key=lambda pair: pair[1].denies)
        if hold.rule == WITHHELD_RULE:
            return f"{resource.name} was made from results that are for people with other rights."
        if hold.denies:
            return f"The rules do not allow this use of {resource.name}."
        cause = "usually holds credentials" if hold.rule == CREDENTIALS_RULE else "is covered by a rule"
        return f"{resource.name} {cause}, so it needs an approval. Name it in a call of its own to ask for that."

    def with_approval(self, resources: Iterable[GuardedResource], met: Collection[int]) -> "ResourceGuard":
        """Return the guard for a call that may now run, with the resources that it named and the rules that it met."""
        return replace(self, approved=frozenset(resources), met=met)

    def url_clauses(self) -> Iterator[tuple[ResourceClause, ...]]:
        """Yield the clauses on URLs with the approvals included, for a process that makes its own requests."""
        approved = tuple(
            resource.name.partition("#")[0] for resource in self.approved if resource.use is ResourceUse.FETCH
        )
        first = (ResourceClause(CREDENTIALS_RULE, allows=True, globs=approved),) if approved else ()
        for clauses in self.clauses.get(ResourceUse.FETCH, ()):
            yield (*first, *(clause for clause in clauses if clause.globs is not None or clause.rule not in self.met))

    def _is_explicitly_allowed(self, path: str) -> bool:
        """Whether an `allow` rule names this credential file as such. A wide glob such as `src/*` does not."""

        def names_this_file(clause: ResourceClause) -> bool:
            named = [glob for glob in clause.globs or () if is_credential_file(glob)]
            return clause.allows and clause.certain and match_path(path, named) is MatchResult.YES

        return any(names_this_file(clause) for clauses in self.clauses.get(ResourceUse.READ, ()) for clause in clauses)
