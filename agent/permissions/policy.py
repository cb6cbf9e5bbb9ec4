"""The `[[rules]]` of the config, and the policy that turns them into a verdict on a tool call: allow, deny or ask.

Everything here is pure. `agent.turn.approval_gate` acts on the verdicts.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from agent.matching.patterns import Globs, MatchResult, PlacePattern, ResourceClause, match_arguments, place_matches
from agent.matching.resources import (
    ARGUMENTS_FOR_USE,
    CREDENTIALS_RULE,
    TOOLS_FOR_USE,
    GuardedResource,
    ResourceGuard,
    ResourceRestriction,
    ResourceUse,
)
from agent.permissions.directory import NOWHERE, PersonPattern, UserDirectory, is_glob
from agent.tools.base import ApprovalReason, Tool, ToolPattern, ToolRole
from agent.util.durations import Seconds
from storage.records import ApprovalRequirement, AuthorRights, Origin, Person, SessionKind, VisibilityRestriction


class Rule(BaseModel, extra="forbid", frozen=True):
    """One `[[rules]]` entry: which calls it matches, and whether they are allowed, denied or need approval."""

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
    def _check_approval_keys_need_ask(self) -> Self:
        unused = self.model_fields_set & {"approvers", "quorum", "self_approve", "timeout"}
        if unused and self.action != "ask":
            raise ValueError(f'{", ".join(sorted(unused))} would have no effect; remove that, or set action = "ask"')
        return self

    @property
    def requirement(self) -> ApprovalRequirement:
        """What an approval under this rule needs."""
        # The key is a hash of the rule's content, so that a grant or an approval does not outlive a change to the rule.
        digest = hashlib.sha256(self.model_dump_json(exclude={"name", "timeout"}, exclude_defaults=True).encode())
        return ApprovalRequirement(digest.hexdigest()[:12], self.approvers, self.quorum, self.self_approve, self.name)

    @property
    def is_restrictive(self) -> bool:
        """Whether the rule keeps people from a call that they could otherwise make, or approve for themselves."""
        return self.action == "deny" or (self.action == "ask" and not self.requirement.requester_alone_suffices)


@dataclass(frozen=True)
class PolicyContext:
    """The circumstances of a call that the rules depend on: for whom, where and by which agent it would be made."""

    authors: Sequence[Person]
    places: Sequence[str] = ()
    agent: str = "default"
    planning: bool = False
    _: KW_ONLY
    delegated: bool = False
    """Whether the session belongs to a subagent or a workflow step."""
    project_refusal: str | None = None
    """Why the authors may not work in the session's project. None if they may."""
    project: str = ""
    kind: SessionKind = SessionKind.TASK

    @property
    def has_place(self) -> bool:
        """Whether the session has a place in which a prompt could be posted."""
        return NOWHERE not in self.places


class RepeatReason(Enum):
    """Why running a write might repeat an earlier one. A possible repeat always needs an approval."""

    CUT_OFF = auto()
    """The same call was interrupted, and its outcome is unknown."""
    UNDONE = auto()
    """The same call ran in a turn that was later retried or undone."""
    RESTORED = auto()
    """The call had not run yet when a backup was taken, and what happened after that backup is lost."""


@dataclass(frozen=True)
class AllowVerdict:
    """The verdict that a call may run, with the names of the rules that allow it."""

    rule: str


@dataclass(frozen=True)
class DenyVerdict:
    """The verdict that a call must not run, with the name of the rule and the cause for the model."""

    rule: str
    cause: str


@dataclass(frozen=True)
class AskVerdict:
    """The verdict that a call may run only after people have approved it."""

    requirements: tuple[ApprovalRequirement, ...]
    """All of them must be met."""
    timeout: float
    repeat: RepeatReason | None
    caution: ApprovalReason | None = None

    @property
    def grantable(self) -> bool:
        """Whether the prompt may offer an approval "for this session"."""
        only_once = self.repeat or (self.caution and not self.caution.grantable)
        return not only_once and all(requirement.requester_alone_suffices for requirement in self.requirements)


Verdict = AllowVerdict | DenyVerdict | AskVerdict

REPEAT_SUFFIX = "-again"
"""The suffix of a requirement's key when the approval is for a repeat. It is stored, so it must never change."""

_DEFAULT_ALLOW = Rule(action="allow", name="default")
_DEFAULT_ASK = Rule(action="ask", name="default")
_REPEAT_RULE = Rule(action="ask", name="never twice")
_CAUTION_REQUIREMENT = ApprovalRequirement("caution", label="caution")


class ToolPolicy:
    """Applies the configured rules to tools and calls.

    The first rule that matches decides. If none does, a read is allowed and a write needs approval. A turn with
    several authors gets the strictest of their verdicts.
    """

    def __init__(self, rules: Sequence[Rule], directory: UserDirectory) -> None:
        self.directory = directory
        self._rules = [
            rule.model_copy(update={"name": rule.name or f"rules[{number}]"}) for number, rule in enumerate(rules, 1)
        ]

    def offered_tools(self, tools: Iterable[Tool], context: PolicyContext) -> list[Tool]:
        """Return the tools to show to the model: all but those that would be denied whatever their arguments."""
        if self._check_access(context):
            return []
        available = (tool for tool in tools if not self._check_availability(tool, context))
        return [
            tool for tool in available if all(self._may_ever_call(tool, person, context) for person in context.authors)
        ]

    def offers(self, tool: Tool, context: PolicyContext) -> bool:
        return bool(self.offered_tools([tool], context))

    def verdict(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        context: PolicyContext,
        grants: Collection[tuple[str, str]] = (),
        repeat: RepeatReason | None = None,
        caution: ApprovalReason | None = None,
        holds: Sequence[tuple[GuardedResource, ResourceRestriction]] = (),
    ) -> Verdict:
        """Return the strictest of the verdicts that each author would get alone.

        `grants` are the approvals for the session that cover this call, as pairs of a person's key and a rule's key.
        A `repeat` or a `caution` needs an approval even if the rules allow the call. `holds` are the reasons why the
        files and URLs that the call names cannot be used freely.
        """
        if denial := self._check_access(context) or self._check_availability(tool, context):
            return denial
        for resource, hold in holds:
            if hold.denies:
                return DenyVerdict(self._rules[hold.rule].name, f"the rules do not allow this use of {resource.name}")

        resource_rules = [self._rules[hold.rule] for _, hold in holds if hold.rule != CREDENTIALS_RULE]
        allowed_by: list[str] = []
        ask_rules: list[Rule] = []
        for person in context.authors:
            for rule in (*self._deciding_rules(tool, tool.judged_as(arguments), person, context), *resource_rules):
                if rule.action == "deny":
                    return DenyVerdict(rule.name, f"the rules do not allow {person.name} this call")
                if rule.action == "allow":
                    allowed_by.append(rule.name)
                elif repeat or not self._is_granted(person, rule.requirement, grants):
                    ask_rules.append(rule)
                else:
                    allowed_by.append(f"{rule.name} (approved for the session)")
        if caution and all(self._is_granted(person, _CAUTION_REQUIREMENT, grants) for person in context.authors):
            allowed_by.append("caution (approved for the session)")
            if caution.grantable:
                caution = None

        if ask_rules or repeat or caution:
            return _ask_for_approval(ask_rules, repeat, caution, context)
        return AllowVerdict(", ".join(dict.fromkeys(allowed_by)))

    def resource_guard(self, tool: Tool | None, arguments: Mapping[str, Any], context: PolicyContext) -> ResourceGuard:
        """Return the rules on paths and URLs that hold for this call. With no tool, those that hold for every tool."""
        clauses = {
            use: [
                clause_list
                for person in context.authors
                for clause_list in self._clause_lists(use, tool, arguments, person, context)
            ]
            for use in ResourceUse
            if any(key in rule.arguments for rule in self._rules for key in ARGUMENTS_FOR_USE[use])
        }
        return ResourceGuard(clauses, {position for position, rule in enumerate(self._rules) if rule.action == "deny"})

    def rules_met_by(self, approved: Collection[ApprovalRequirement]) -> set[int]:
        """Return the positions of the `ask` rules that need no more than an approval that met these requirements."""
        if not approved:
            return set()
        needed = ((position, rule.requirement) for position, rule in enumerate(self._rules) if rule.action == "ask")
        return {
            position
            for position, requirement in needed
            if requirement.requester_alone_suffices or requirement in approved
        }

    def is_opened_to_outsiders(self, tool: Tool, arguments: Mapping[str, Any], context: PolicyContext) -> bool:
        """Whether the operator has named this exact place for the tool, in its settings or in the deciding rule."""

        def names_this_place(patterns: Sequence[str] | None) -> bool:
            return any(pattern in context.places and not is_glob(pattern) for pattern in patterns or ())

        judged = tool.judged_as(arguments)
        rules = (rule for person in context.authors for rule in self._deciding_rules(tool, judged, person, context))
        return names_this_place(tool.places_open_to_outsiders) or all(names_this_place(rule.places) for rule in rules)

    def result_origin(self, tool: Tool, context: PolicyContext) -> Origin:
        """Return the restrictions on who may see a call's result, from whose rights or account the call uses."""
        rights = tuple(self._rights_behind(tool, person, context) for person in context.authors)
        all_need_rights = all(needed != AuthorRights(needed.person) for needed in rights)
        restrictions = (
            VisibilityRestriction(owners=tuple(person.id for person in context.authors) if tool.personal else ()),
            VisibilityRestriction(project=context.project if tool.in_project else ""),
            VisibilityRestriction(rights=rights if all_need_rights else ()),
        )
        return tuple(restriction for restriction in restrictions if restriction != VisibilityRestriction())

    # Whether a tool is available at all

    def _check_access(self, context: PolicyContext) -> DenyVerdict | None:
        """Deny everything if `[access]` does not admit one of the authors, or the place."""
        for person in context.authors:
            if not self.directory.admits(person):
                return DenyVerdict("access.users", f"{person.name} has no access")
        if not self.directory.allows_place(context.places):
            return DenyVerdict("access.places", "the bot is not allowed in this place")
        return None

    def _check_availability(self, tool: Tool, context: PolicyContext) -> DenyVerdict | None:
        """Deny a tool that is not meant for this place, agent, project or kind of session."""
        if tool.serves and not tool.serves(context.places, context.agent):
            return DenyVerdict("scope", "this tool is for other places or agents")
        if tool.in_project and context.project_refusal:
            return DenyVerdict("project", context.project_refusal)
        if tool.projects is not None and context.project not in tool.projects:
            return DenyVerdict("project", "this tool is for other projects")
        writes_in_review = context.kind is SessionKind.REVIEW and not tool.read_only
        needs_project_in_chat = context.kind is SessionKind.CHAT and tool.in_project
        if writes_in_review or needs_project_in_chat:
            return DenyVerdict("kind", f"a session that is a {context.kind} does not have this tool")
        if context.planning and not tool.read_only:
            return DenyVerdict("plan mode", "only read-only tools run until a person approves the plan")
        if tool.role is ToolRole.SUBMIT_PLAN and (context.delegated or not context.planning):
            return DenyVerdict("plan mode", "no plan was asked for")
        if tool.attended and (context.authors[0].automatic or not context.has_place):
            return DenyVerdict("no requester", "this tool is for turns that a person asked for")
        return None

    def _may_ever_call(self, tool: Tool, person: Person, context: PolicyContext) -> bool:
        """Whether there could be arguments with which the person's call is not denied."""
        for rule, match in self._candidate_rules(tool.name, person, context):
            if rule.action == "deny" and not rule.arguments:
                return False
            if rule.action != "deny" and match is MatchResult.YES:
                return True
        return True

    # Which rules decide a call

    def _deciding_rules(
        self, tool: Tool, arguments: Mapping[str, Any], person: Person, context: PolicyContext
    ) -> list[Rule]:
        """Return the first rule that certainly matches, preceded by the `ask` and `deny` rules that may match."""
        uncertain: list[Rule] = []
        for rule, person_match in self._candidate_rules(tool.name, person, context):
            match = min(person_match, match_arguments(arguments, tool.parameters, rule.arguments))
            if match is MatchResult.YES:
                return [*uncertain, rule]
            if match is MatchResult.MAYBE and rule.action != "allow":
                uncertain.append(rule)
        return uncertain or [_DEFAULT_ALLOW if tool.read_only or tool.allowed_by_default else _DEFAULT_ASK]

    def _candidate_rules(
        self, tool_name: str, person: Person, context: PolicyContext
    ) -> Iterator[tuple[Rule, MatchResult]]:
        """Yield the rules that match in everything but the arguments, with how surely each matches the person."""
        for rule in self._rules:
            if not _applies(rule, tool_name, context):
                continue
            match = MatchResult.YES if rule.users is None else self.directory.match(person, rule.users)
            if match:
                yield rule, match

    def _is_granted(
        self, person: Person, requirement: ApprovalRequirement, grants: Collection[tuple[str, str]]
    ) -> bool:
        return (self.directory.person_key(person), requirement.rule) in grants

    # Rules on files and URLs

    def _clause_lists(
        self, use: ResourceUse, tool: Tool | None, arguments: Mapping[str, Any], person: Person, context: PolicyContext
    ) -> Iterator[list[ResourceClause]]:
        """Yield one list of clauses for the calling tool, and one for each other tool that this use is judged as."""
        own = self._clauses(use, tool.name, tool.judged_as(arguments), tool.parameters, person, context) if tool else []
        yield own
        own_allows = [clause for clause in own if clause.allows and clause.globs]
        for name in TOOLS_FOR_USE[use]:
            if tool and name == tool.name:
                continue
            clauses = self._clauses(use, name, {}, {}, person, context)
            if use is ResourceUse.WRITE:
                # A rule that asks about every edit is no reason to keep an allowed command from writing.
                clauses = [clause for clause in clauses if clause.globs or self._rules[clause.rule].action != "ask"]
            # A path that the operator allows for the calling tool takes priority over a general rule for another tool.
            first_general = next((index for index, clause in enumerate(clauses) if clause.globs is None), len(clauses))
            yield [*clauses[:first_general], *own_allows, *clauses[first_general:]]

    def _clauses(
        self,
        use: ResourceUse,
        tool_name: str,
        arguments: Mapping[str, Any],
        schema: Mapping[str, Any],
        person: Person,
        context: PolicyContext,
    ) -> list[ResourceClause]:
        """Reduce the rules for one tool to what they say about the path or the URL, given the other arguments."""
        clauses: list[ResourceClause] = []
        for rule, person_match in self._candidate_rules(tool_name, person, context):
            globs = next((rule.arguments[key] for key in ARGUMENTS_FOR_USE[use] if key in rule.arguments), None)
            other_conditions = {
                key: wanted for key, wanted in rule.arguments.items() if key not in ARGUMENTS_FOR_USE[use]
            }
            match = min(person_match, match_arguments(arguments, schema, other_conditions))
            if not match:
                continue
            if globs or any(clause.allows and clause.globs for clause in clauses):
                allows = rule.action == "allow"
                allows_whole_folder = allows and globs and "." in globs
                clause_globs = ("*",) if allows_whole_folder else globs
                clauses.append(
                    ResourceClause(self._rules.index(rule), allows, clause_globs, certain=match is MatchResult.YES)
                )
            if not globs and match is MatchResult.YES:
                break
        return clauses

    # Who may see a result

    def _rights_behind(self, tool: Tool, person: Person, context: PolicyContext) -> AuthorRights:
        """Return what someone else must have in common with this person to be allowed whatever this call returns."""
        uses_resources = tool.opens or tool.in_project
        resource_tools = [name for names in TOOLS_FOR_USE.values() for name in names] if uses_resources else []
        rules = [
            rule
            for rule in self._rules
            if _applies(rule, tool.name, context)
            or (rule.arguments and any(_applies(rule, name, context) for name in resource_tools))
        ]
        required: list[tuple[str, ...]] = []
        excluded: list[str] = []
        for position, rule in enumerate(rules):
            if not rule.users:
                continue
            match = self.directory.match(person, rule.users)
            if match is MatchResult.NO and rule.is_restrictive:
                excluded += rule.users
            elif match is MatchResult.YES and rule.action != "deny":
                if any(later.is_restrictive for later in rules[position + 1 :]):
                    required.append(rule.users)
                if not rule.arguments and _applies(rule, tool.name, context) and not resource_tools:
                    break
        return AuthorRights(person.id, tuple(dict.fromkeys(required)), tuple(dict.fromkeys(excluded)))


def _ask_for_approval(
    rules: Sequence[Rule], repeat: RepeatReason | None, caution: ApprovalReason | None, context: PolicyContext
) -> AskVerdict | DenyVerdict:
    """Return the verdict on a call that needs approval. It is a denial if there is nowhere to ask."""
    requirements = tuple(dict.fromkeys(rule.requirement for rule in rules))
    if caution:
        requirements = (*requirements, _CAUTION_REQUIREMENT)
    elif not requirements:
        requirements = (_REPEAT_RULE.requirement,)
    if not context.has_place:
        return DenyVerdict(
            requirements[0].label, "it needs an approval, and with no deliver_to there is nowhere to ask"
        )
    if repeat and repeat is not RepeatReason.RESTORED:
        # An approval given before the call became a repeat must not count as an approval to run it twice, so the keys
        # change. A restore withdraws such approvals itself, so that a prompt that was open in the backup still counts.
        requirements = tuple(
            replace(requirement, rule=requirement.rule + REPEAT_SUFFIX) for requirement in requirements
        )
    timeout = min(rule.timeout for rule in rules or [_DEFAULT_ASK])
    return AskVerdict(requirements, timeout, repeat, caution)


def _applies(rule: Rule, tool_name: str, context: PolicyContext) -> bool:
    """Whether the rule is for this tool, place and agent."""
    return (
        any(fnmatchcase(tool_name, pattern) for pattern in rule.tools)
        and (rule.places is None or place_matches(context.places, rule.places))
        and (rule.agents is None or context.agent in rule.agents)
    )
