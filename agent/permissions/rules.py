"""The rules, and the verdict that they give on a call."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from agent.duration import Seconds
from agent.permissions.directory import NOWHERE, Directory, PersonPattern, is_glob
from agent.permissions.matching import Clause, Fit, Globs, PlacePattern, arguments_fit, place_fits
from agent.permissions.resources import ARGUMENTS, CREDENTIALS, JUDGED_AS, Guard, Hold, Resource, Use
from agent.tools.contract import Caution, Tool, ToolPattern
from storage.records import Kind, Origin, Person, Restriction, Rights, Terms


class Rule(BaseModel, extra="forbid", frozen=True):
    action: Literal["allow", "ask", "deny"]
    name: str = ""
    tools: tuple[ToolPattern, ...] = Field(default=("*",), min_length=1)
    users: tuple[PersonPattern, ...] | None = Field(default=None, min_length=1)
    places: tuple[PlacePattern, ...] | None = Field(default=None, min_length=1)
    agents: tuple[str, ...] | None = Field(default=None, min_length=1)
    arguments: dict[str, Globs] = {}
    approvers: tuple[PersonPattern, ...] = ()
    quorum: int = Field(default=1, ge=1)
    self_approve: bool = True
    timeout: Seconds = 900

    @model_validator(mode="after")
    def _only_asking_has_approvers(self) -> Self:
        unused = self.model_fields_set & {"approvers", "quorum", "self_approve", "timeout"}
        if unused and self.action != "ask":
            raise ValueError(f'{", ".join(sorted(unused))} would have no effect; remove that, or set action = "ask"')
        return self

    @property
    def terms(self) -> Terms:
        # Named by its content, so that a grant or an approval does not outlive a change to its rule.
        digest = hashlib.sha256(self.model_dump_json(exclude={"name", "timeout"}, exclude_defaults=True).encode())
        return Terms(digest.hexdigest()[:12], self.approvers, self.quorum, self.self_approve, self.name)

    @property
    def excludes(self) -> bool:
        """Whether it keeps people from a call that they could otherwise make, or approve for themselves."""
        return self.action == "deny" or (self.action == "ask" and not self.terms.plain)


@dataclass(frozen=True)
class Scene:
    """For whom, where and by which agent a call would be made."""

    authors: Sequence[Person]
    places: Sequence[str] = ()
    agent: str = "default"
    planning: bool = False
    delegated: bool = False
    """Whether it is a subagent's or a workflow step's."""
    project_refusal: str | None = None
    """Why they may not work in the session's project, if so."""
    project: str = ""
    kind: Kind = Kind.TASK

    @property
    def placed(self) -> bool:
        """Whether there is anywhere to ask."""
        return NOWHERE not in self.places


class Repeat(Enum):
    """What became of the same write before, if that makes running it a repetition."""

    CUT_OFF = auto()
    UNDONE = auto()
    RESTORED = auto()
    """It was yet to be made when a backup was taken, and what became of it since is lost."""


@dataclass(frozen=True)
class Allow:
    rule: str


@dataclass(frozen=True)
class Deny:
    rule: str
    cause: str


@dataclass(frozen=True)
class Ask:
    terms: tuple[Terms, ...]
    """All of them must be met."""
    timeout: float
    repeat: Repeat | None
    caution: Caution | None = None

    @property
    def grantable(self) -> bool:
        once = self.repeat or (self.caution and not self.caution.grantable)
        return not once and all(terms.plain for terms in self.terms)


Verdict = Allow | Deny | Ask

AGAIN = "-again"
"""Ends the name of the terms under which a repetition is asked about."""

_ALLOW, _ASK = Rule(action="allow", name="default"), Rule(action="ask", name="default")
_AGAIN = Rule(action="ask", name="never twice")
_CAUTION = Terms("caution", label="caution")


class Policy:
    def __init__(self, rules: Sequence[Rule], directory: Directory) -> None:
        self.directory = directory
        self._rules = [rule.model_copy(update={"name": rule.name or f"rules[{n}]"}) for n, rule in enumerate(rules, 1)]

    def offered(self, tools: Iterable[Tool], scene: Scene) -> list[Tool]:
        """Without those that would be denied whatever their arguments."""
        if self._shut_out(scene):
            return []
        fitting = (tool for tool in tools if not self._barred(tool, scene))
        return [tool for tool in fitting if all(self._ever(tool, person, scene) for person in scene.authors)]

    def offers(self, tool: Tool, scene: Scene) -> bool:
        return bool(self.offered([tool], scene))

    def verdict(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        scene: Scene,
        grants: Collection[tuple[str, str]] = (),
        repeat: Repeat | None = None,
        caution: Caution | None = None,
        holds: Sequence[tuple[Resource, Hold]] = (),
    ) -> Verdict:
        """The strictest of what each author would get alone. A repetition or a caution asks, whatever is allowed.

        `holds` are the reasons why the files and URLs that the call names can't be used freely.
        """
        if barred := self._shut_out(scene) or self._barred(tool, scene):
            return barred
        for resource, hold in holds:
            if hold.denies:
                return Deny(self._rules[hold.rule].name, f"the rules do not allow this use of {resource.name}")
        on_resources = [self._rules[hold.rule] for _, hold in holds if hold.rule != CREDENTIALS]
        allowing: list[str] = []
        asking: list[Rule] = []
        for person in scene.authors:
            for rule in (*self._deciding(tool, tool.judged_as(arguments), person, scene), *on_resources):
                if rule.action == "deny":
                    return Deny(rule.name, f"the rules do not allow {person.name} this call")
                if rule.action == "allow":
                    allowing.append(rule.name)
                elif repeat or (self.directory.key(person), rule.terms.rule) not in grants:
                    asking.append(rule)
                else:
                    allowing.append(f"{rule.name} (approved for the session)")
        if caution and all((self.directory.key(person), _CAUTION.rule) in grants for person in scene.authors):
            allowing += ["caution (approved for the session)"]
            caution = None if caution.grantable else caution
        if not (asking or repeat or caution):
            return Allow(", ".join(dict.fromkeys(allowing)))
        ruled = tuple(dict.fromkeys(rule.terms for rule in asking))
        terms = (*ruled, _CAUTION) if caution else ruled or (_AGAIN.terms,)
        if not scene.placed:
            return Deny(terms[0].label, "it needs an approval, and with no deliver_to there is nowhere to ask")
        if repeat and repeat is not Repeat.RESTORED:
            # An approval from before the doubt arose is not an approval of doing it twice. A restore withdraws those
            # itself, so that a prompt which was open in the backup still counts.
            terms = tuple(replace(each, rule=each.rule + AGAIN) for each in terms)
        return Ask(terms, min(rule.timeout for rule in asking or [_ASK]), repeat, caution)

    def guard(self, tool: Tool | None, arguments: Mapping[str, Any], scene: Scene) -> Guard:
        """The rules on paths and URLs that hold for this call. With no tool, those that hold for every tool."""
        clauses = {
            use: [each for person in scene.authors for each in self._clauses(use, tool, arguments, person, scene)]
            for use in Use
            if any(key in rule.arguments for rule in self._rules for key in ARGUMENTS[use])
        }
        return Guard(clauses, {number for number, rule in enumerate(self._rules) if rule.action == "deny"})

    def met_by(self, terms: Collection[Terms]) -> set[int]:
        """The positions of the rules that ask for no more than an approval on these terms."""
        asking = ((number, rule.terms) for number, rule in enumerate(self._rules) if rule.action == "ask" and terms)
        return {number for number, asked in asking if asked.plain or asked in terms}

    def opens_to_outsiders(self, tool: Tool, arguments: Mapping[str, Any], scene: Scene) -> bool:
        """Whether the operator has named this very place for the tool, in its settings or in the rule that decides."""

        def names_it(patterns: Sequence[str] | None) -> bool:
            return any(each in scene.places and not is_glob(each) for each in patterns or ())

        judged = tool.judged_as(arguments)
        rules = (rule for person in scene.authors for rule in self._deciding(tool, judged, person, scene))
        return names_it(tool.opened_in) or all(names_it(rule.places) for rule in rules)

    def origin(self, tool: Tool, scene: Scene) -> Origin:
        """Who may see a call's result, going by whose rights or account the call uses."""
        rights = tuple(self._rights(tool, person, scene) for person in scene.authors)
        restrictions = (
            Restriction(owners=tuple(person.id for person in scene.authors) if tool.personal else ()),
            Restriction(project=scene.project if tool.in_project else ""),
            Restriction(rights=rights if all(each != Rights(each.person) for each in rights) else ()),
        )
        return tuple(each for each in restrictions if each != Restriction())

    def _rights(self, tool: Tool, person: Person, scene: Scene) -> Rights:
        """What another person must have in common with this person, to be allowed whatever this call may return."""
        also = [name for names in JUDGED_AS.values() for name in names] if tool.opens or tool.in_project else []
        rules = [
            rule
            for rule in self._rules
            if _applies(rule, tool.name, scene)
            or (rule.arguments and any(_applies(rule, each, scene) for each in also))
        ]
        required: list[tuple[str, ...]] = []
        excluded: list[str] = []
        for position, rule in enumerate(rules):
            fit = self.directory.fit(person, rule.users) if rule.users else Fit.MAYBE
            if rule.users and fit is Fit.NO and rule.excludes:
                excluded += rule.users
            elif rule.users and fit is Fit.YES and rule.action != "deny":
                if any(later.excludes for later in rules[position + 1 :]):
                    required.append(rule.users)
                if not rule.arguments and _applies(rule, tool.name, scene) and not also:
                    break
        return Rights(person.id, tuple(dict.fromkeys(required)), tuple(dict.fromkeys(excluded)))

    def _clauses(
        self, use: Use, tool: Tool | None, arguments: Mapping[str, Any], person: Person, scene: Scene
    ) -> Iterator[list[Clause]]:
        """One list for the calling tool, and one for each other tool that this use is judged as."""
        own = self._reduced(use, tool.name, tool.judged_as(arguments), tool.parameters, person, scene) if tool else []
        yield own
        for name in JUDGED_AS[use]:
            if tool and name == tool.name:
                continue
            clauses = self._reduced(use, name, {}, {}, person, scene)
            if use is Use.WRITE:
                # That a plain edit asks is no reason to keep an allowed command from writing.
                clauses = [each for each in clauses if each.globs or self._rules[each.rule].action != "ask"]
            # What the operator allows the calling tool by name comes before a general rule for another tool.
            at = next((index for index, each in enumerate(clauses) if each.globs is None), len(clauses))
            yield [*clauses[:at], *(each for each in own if each.allows and each.globs), *clauses[at:]]

    def _reduced(
        self,
        use: Use,
        tool_name: str,
        arguments: Mapping[str, Any],
        schema: Mapping[str, Any],
        person: Person,
        scene: Scene,
    ) -> list[Clause]:
        clauses: list[Clause] = []
        for rule, fit in self._candidates(tool_name, person, scene):
            globs = next((rule.arguments[key] for key in ARGUMENTS[use] if key in rule.arguments), None)
            others = {key: each for key, each in rule.arguments.items() if key not in ARGUMENTS[use]}
            if not (fit := min(fit, arguments_fit(arguments, schema, others))):
                continue
            if globs or any(each.allows and each.globs for each in clauses):
                whole_folder = rule.action == "allow" and globs and "." in globs
                number, allows = self._rules.index(rule), rule.action == "allow"
                clauses.append(Clause(number, allows, ("*",) if whole_folder else globs, certain=fit is Fit.YES))
            if not globs and fit is Fit.YES:
                break
        return clauses

    def _shut_out(self, scene: Scene) -> Deny | None:
        if stranger := next((person for person in scene.authors if not self.directory.admits(person)), None):
            return Deny("access.users", f"{stranger.name} has no access")
        if not self.directory.allows_place(scene.places):
            return Deny("access.places", "the bot is not allowed in this place")
        return None

    def _barred(self, tool: Tool, scene: Scene) -> Deny | None:
        if tool.serves and not tool.serves(scene.places, scene.agent):
            return Deny("scope", "this tool is for other places or agents")
        if tool.in_project and scene.project_refusal:
            return Deny("project", scene.project_refusal)
        if tool.projects is not None and scene.project not in tool.projects:
            return Deny("project", "this tool is for other projects")
        if (scene.kind is Kind.REVIEW and not tool.read_only) or (scene.kind is Kind.CHAT and tool.in_project):
            return Deny("kind", f"a session that is a {scene.kind} does not have this tool")
        if scene.planning and not tool.read_only:
            return Deny("plan mode", "only read-only tools run until a person approves the plan")
        if tool.plans and (scene.delegated or not scene.planning):
            return Deny("plan mode", "no plan was asked for")
        if tool.attended and (scene.authors[0].automatic or not scene.placed):
            return Deny("no requester", "this tool is for turns that a person asked for")
        return None

    def _deciding(self, tool: Tool, arguments: Mapping[str, Any], person: Person, scene: Scene) -> list[Rule]:
        """The first rule that fits, after each earlier one that may fit and would hold the call back."""
        doubtful: list[Rule] = []
        for rule, fit in self._candidates(tool.name, person, scene):
            fit = min(fit, arguments_fit(arguments, tool.parameters, rule.arguments))
            if fit is Fit.YES:
                return [*doubtful, rule]
            if fit is Fit.MAYBE and rule.action != "allow":
                doubtful.append(rule)
        return doubtful or [_ALLOW if tool.read_only or tool.harmless else _ASK]

    def _ever(self, tool: Tool, person: Person, scene: Scene) -> bool:
        for rule, fit in self._candidates(tool.name, person, scene):
            if rule.action == "deny" and not rule.arguments:
                return False
            if rule.action != "deny" and fit is Fit.YES:
                return True
        return True

    def _candidates(self, tool_name: str, person: Person, scene: Scene) -> Iterator[tuple[Rule, Fit]]:
        """The rules that could apply, going by all but the arguments."""
        for rule in self._rules:
            if _applies(rule, tool_name, scene) and (
                fit := Fit.YES if rule.users is None else self.directory.fit(person, rule.users)
            ):
                yield rule, fit


def _applies(rule: Rule, tool_name: str, scene: Scene) -> bool:
    """Whether the rule is for this tool, place and agent."""
    return (
        any(fnmatchcase(tool_name, pattern) for pattern in rule.tools)
        and (rule.places is None or place_fits(scene.places, rule.places))
        and (rule.agents is None or scene.agent in rule.agents)
    )
