"""The rules, and the verdict that they give on a call."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from agent.duration import Seconds
from agent.permissions.directory import Directory, PersonPattern
from agent.tools.contract import Tool, ToolPattern
from storage.records import Person, Terms


class Rule(BaseModel, extra="forbid", frozen=True):
    action: Literal["allow", "ask", "deny"]
    tools: tuple[ToolPattern, ...] = Field(default=("*",), min_length=1)
    users: tuple[PersonPattern, ...] | None = Field(default=None, min_length=1)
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
        name = hashlib.sha256(self.model_dump_json(exclude={"timeout"}, exclude_defaults=True).encode())
        return Terms(name.hexdigest()[:12], self.approvers, self.quorum, self.self_approve)


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Deny:
    person: Person


@dataclass(frozen=True)
class Ask:
    terms: tuple[Terms, ...]
    """All of them must be met."""
    timeout: float
    in_doubt: bool

    @property
    def grantable(self) -> bool:
        return not self.in_doubt and all(terms == Terms(terms.rule) for terms in self.terms)


Verdict = Allow | Deny | Ask

_ALLOW, _ASK = Rule(action="allow"), Rule(action="ask")


@dataclass(frozen=True)
class Policy:
    rules: Sequence[Rule]
    directory: Directory

    def verdict(
        self, tool: Tool, authors: Sequence[Person], grants: Collection[tuple[str, str]], *, in_doubt: bool
    ) -> Verdict:
        """The strictest of what each author of the turn would get alone.

        A call that is `in_doubt` may have run already, so it is asked about whatever is allowed or granted.
        """
        asking: list[Rule] = []
        for person in authors:
            rule = self._rule(tool, person)
            if rule.action == "deny" or not self.directory.admits(person):
                return Deny(person)
            if rule.action == "ask" and (in_doubt or (self.directory.key(person), rule.terms.rule) not in grants):
                asking.append(rule)
        if in_doubt:
            asking = asking or [_ASK]
        if not asking:
            return Allow()
        terms = tuple(dict.fromkeys(rule.terms for rule in asking))
        if in_doubt:
            # An approval from before the doubt arose is not an approval of doing it twice.
            terms = tuple(replace(each, rule=f"{each.rule}-again") for each in terms)
        return Ask(terms, min(rule.timeout for rule in asking), in_doubt)

    def _rule(self, tool: Tool, person: Person) -> Rule:
        for rule in self.rules:
            # A glob gives a guest nothing, but it does hold one back.
            judged = person if rule.action == "allow" else replace(person, guest=False)
            for_person = rule.users is None or self.directory.matches(judged, rule.users)
            if for_person and any(fnmatchcase(tool.name, pattern) for pattern in rule.tools):
                return rule
        return _ALLOW if tool.read_only else _ASK
