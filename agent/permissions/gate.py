"""Judges a turn's open calls: each is refused, put to a person, or may run."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent import wording
from agent.journal import Journal
from agent.permissions import asking, cautions, phrasing, scopes, votes
from agent.permissions.asking import Asking
from agent.permissions.cautions import Outsiders
from agent.permissions.paging import Pager
from agent.permissions.resources import ARGUMENTS, Guard, Hold, Resource, Use
from agent.permissions.rules import Allow, Ask, Deny, Policy, Repeat, Scene, Verdict
from agent.tools.contract import Caution, Desk, InCommit, Preview, Proposal, Question, Tool, ToolError, Wait
from agent.tools.running import Result
from agent.tools.toolbox import Catalog
from storage import calls, prompts, restores
from storage.records import (
    Call,
    CallState,
    Prompt,
    PromptKind,
    PromptState,
    Terms,
    combined,
)

APPROVAL_SECONDS = 3600
"""How long after its prompt's deadline an approval can still be used, as when the bot was down."""


@dataclass(frozen=True)
class Runnable:
    """A call that may run. The call has the rule that allows it, and the origin of its result."""

    call: Call
    tool: Tool
    guard: Guard


@dataclass(frozen=True)
class Gate:
    policy: Policy
    pager: Pager
    live: bool = False
    """Whether it judges a call from inside a running one."""
    outsiders: Outsiders = Outsiders.NONE
    """What was found out about the place of the turn that it judges."""

    def offered(self, journal: Journal, tools: Mapping[str, Tool]) -> list[Tool]:
        return self.policy.offered(tools.values(), _scene(journal))

    def uses_internal_source(self, journal: Journal, catalog: Catalog) -> bool:
        """Whether the verdict on an open call depends on whether outsiders can read the place."""
        return any(
            (tool := _tool_of(call, catalog.tools)) and _is_internal(journal, tool, json.loads(call.arguments))
            for call in journal.calls.open
        )

    def runnable(self, journal: Journal, catalog: Catalog, cleared: Callable[[Call], bool]) -> list[Runnable]:
        """What may be started, once all of it is `cleared`. Calls that only touch our database are then made here."""
        while True:
            batch = self._next_batch(journal, catalog)
            if not all(cleared(each.call) for each in batch):
                return batch
            made = False
            for each in batch:
                if isinstance(each.tool.run, InCommit):
                    desk = replace(
                        journal.desk, offered=lambda: self.offered(journal, catalog.tools), origin=each.call.origin
                    )
                    made |= journal.apply(each.call, each.tool.run, desk, read_only=each.tool.read_only)
            if not made:
                return [each for each in batch if not isinstance(each.tool.run, InCommit)]

    def _next_batch(self, journal: Journal, catalog: Catalog) -> list[Runnable]:
        """Neighbouring reads together, or one write, in the model's order.

        Every open call is judged anew each time, so nothing starts on an old verdict.
        """
        allowed = {call.id: self._judge(journal, call, catalog) for call in journal.calls.open}
        batch: list[Runnable] = []
        for position, call in enumerate(journal.calls.open):
            tool = _tool_of(call, catalog.tools)
            writes = not (tool and tool.read_only)
            if (runnable := allowed[call.id]) and (position == 0 or not writes):
                batch.append(runnable)
            if writes:
                break
        return batch

    def judge_inner(self, journal: Journal, call: Call, tool: Tool) -> Call | None:
        """The call as it may be started. With None it has been refused, or waits for a live prompt."""
        runnable = replace(self, live=True)._judge(journal, call, Catalog({tool.name: tool}))
        self.keep_time(journal)
        return runnable.call if runnable else None

    def hold(self, journal: Journal, call: Call, wait: Wait, timeout: float) -> None:
        """Put to people what a call asks of them."""
        terms = (Terms(call.tool, label=call.rule),)
        match wait:
            case Question():
                put = Asking(PromptKind.QUESTION, phrasing.question(wait), terms, timeout, options=wait.options)
            case Proposal(plan):
                put = Asking(PromptKind.PLAN, phrasing.plan(plan, journal.turn.requester), terms, timeout)
        self._ask(journal, journal.calls.hold(call), put)

    def keep_time(self, journal: Journal) -> None:
        """Reminders and deadlines hold even while the bot is paused."""
        for prompt in journal.open_prompts if journal.active else ():
            if (current := asking.expire_if_due(journal.outlet, prompt)).state is PromptState.OPEN:
                asking.remind_if_due(journal.outlet, self.pager, current)

    def steered_by_requester(self, journal: Journal) -> bool:
        return votes.steered_by(self.policy.directory, journal.turn.requester, journal.steers)

    def _judge(self, journal: Journal, call: Call, catalog: Catalog) -> Runnable | None:
        ours = (each for each in prompts.of_call(journal.conn, call.id) if each.live == self.live)
        asked = [asking.expire_if_due(journal.outlet, each) for each in ours]
        waiting = next((p for p in asked if p.state is PromptState.OPEN), None)
        if refused := next((p for p in asked if p.state in (PromptState.DENIED, PromptState.EXPIRED)), None):
            told = f"Not run. {refused.outcome}" if refused.kind is PromptKind.APPROVAL else refused.outcome
            journal.settle(call, Result(CallState.DENIED, told), rule=asking.rules_of(refused.terms))
        elif waiting and self.steered_by_requester(journal):
            journal.skip(call, wording.new_message_from(journal.turn.requester))
        elif put := next((p for p in asked if p.kind is not PromptKind.APPROVAL), None):
            if not waiting:
                _end_wait(journal, call, put)
        elif tool := _tool_of(call, catalog.tools):
            try:
                early = not self.live and _is_early(journal, call, catalog.tools)
                return self._follow_verdict(journal, call, tool, asked, waiting, early=early)
            except ToolError as error:
                journal.settle(call, Result(CallState.FAILED, f"Error: {error}"), "the call can't be made")
        elif not (waiting and catalog.is_away(call.tool)):
            if waiting:
                asking.withdraw(journal.outlet, waiting, "the tool is no longer there")
            journal.settle(call, Result(CallState.FAILED, "Not run: the tool is not available at the moment."))
        return None

    def _follow_verdict(
        self, journal: Journal, call: Call, tool: Tool, asked: list[Prompt], waiting: Prompt | None, *, early: bool
    ) -> Runnable | None:
        arguments, scene = json.loads(call.arguments), _scene(journal)
        guard = self.policy.guard(tool, arguments, scene)
        desk, offered = replace(journal.desk, guard=guard), self.policy.offers(tool, scene)
        named = tool.opens(arguments, desk) if tool.opens and offered else ()
        holds = [(resource, hold) for resource in named for hold in guard.holds(resource)]
        repeat = None if tool.read_only else _repeat(journal, call)
        caution = self._caution(journal, tool, arguments, desk, holds) if offered else None

        def verdict(grants: Collection[tuple[str, str]] = ()) -> Verdict:
            return self.policy.verdict(tool, arguments, scene, grants, repeat, caution, holds)

        def runnable(rule: str, approved: tuple[Terms, ...] = ()) -> Runnable:
            if waiting:
                asking.withdraw(journal.outlet, waiting, "the call is allowed now")
            origin = combined(call.origin, self.policy.origin(tool, scene))
            return Runnable(
                replace(call, rule=rule, origin=origin), tool, guard.allowing(named, self.policy.met_by(approved))
            )

        match verdict():
            case Deny(rule, cause):
                journal.settle(call, Result(CallState.DENIED, f"Not run: {cause}."), cause, rule=rule)
            case Allow(rule):
                return runnable(rule)
            case Ask() as ask if not early:
                # While a prompt is open its preview is not made again, unless a grant could close the prompt.
                if waiting and not prompts.granted(
                    journal.conn, journal.session.family, waiting.scope, desk.outlet.now
                ):
                    return None
                held = list(dict.fromkeys(resource for resource, _ in holds))
                preview = tool.preview(arguments, desk) if tool.preview else Preview("")
                scope = scopes.scope_of(call, tool, desk, preview, held)
                grants = prompts.granted(journal.conn, journal.session.family, scope.key or "", desk.outlet.now)
                if ask.grantable and isinstance(granted := verdict(grants), Allow):
                    return runnable(granted.rule, ask.terms)
                request = phrasing.ApprovalRequest(call, tool, ask, preview, scope, held)
                if not waiting and self._is_approved(journal, request, asked):
                    return runnable(asking.rules_of(ask.terms), ask.terms)
        return None

    def _caution(
        self,
        journal: Journal,
        tool: Tool,
        arguments: dict[str, Any],
        desk: Desk,
        holds: Sequence[tuple[Resource, Hold]],
    ) -> Caution | None:
        exposes = (
            self.outsiders is not Outsiders.NONE
            and _is_internal(journal, tool, arguments)
            and not self.policy.opens_to_outsiders(tool, arguments, _scene(journal))
        )
        return cautions.combined(
            tool.caution(arguments, desk) if tool.caution else None,
            cautions.for_credentials(holds),
            cautions.for_outsiders(self.outsiders) if exposes else None,
        )

    def _is_approved(self, journal: Journal, request: phrasing.ApprovalRequest, asked: list[Prompt]) -> bool:
        """Whether people have approved just this call. If not, they are asked."""
        ask, requester = request.ask, journal.turn.requester
        approvals = [each for each in asked if each.state is PromptState.APPROVED]
        approvals = [each for each in approvals if not votes.is_void(self.policy.directory, each)]
        fresh = [each for each in approvals if journal.outlet.now < each.deadline + APPROVAL_SECONDS]
        if {terms for each in fresh if each.basis == request.basis for terms in each.terms}.issuperset(ask.terms):
            return True
        if self.steered_by_requester(journal):
            journal.skip(request.call, wording.new_message_from(requester))
            return False
        if any(each.basis != request.basis for each in approvals):
            request = replace(request, again_because=phrasing.CHANGED)
        elif fresh != approvals or any(each.state is PromptState.WITHDRAWN and each.votes for each in asked):
            request = replace(request, again_because=phrasing.LAPSED)
        put = Asking(
            PromptKind.APPROVAL,
            phrasing.approval(request, requester, journal.session.name),
            ask.terms,
            ask.timeout,
            scope=request.scope if ask.grantable else None,
            basis=request.basis,
            for_outsiders=phrasing.approval(replace(request, preview=Preview("")), requester, journal.session.name),
        )
        self._ask(journal, request.call, put)
        return False

    def _ask(self, journal: Journal, call: Call, put: Asking) -> None:
        journal.end_reply_early(wording.NEEDS_ANSWER if put.kind is PromptKind.QUESTION else wording.NEEDS_APPROVAL)
        asking.ask(journal.outlet, self.pager, journal.turn, call, replace(put, live=self.live))


def _tool_of(call: Call, tools: Mapping[str, Tool]) -> Tool | None:
    tool = tools.get(call.tool)
    return tool.actions.get(json.loads(call.arguments).get("action")) if tool and tool.actions else tool


def _is_internal(journal: Journal, tool: Tool, arguments: Mapping[str, Any]) -> bool:
    """A scratch folder holds only what its thread has given, and a place's own project is the operator's choice."""
    names_files = tool.opens and any(arguments.get(each) for each in ARGUMENTS[Use.READ])
    return journal.has_internal_project if tool.in_project or names_files else tool.internal


def _scene(journal: Journal) -> Scene:
    session = journal.session
    where = (journal.turn.authors, session.places, journal.agent.name)
    return Scene(
        *where, journal.planning, bool(session.parent_id), journal.project_refusal, session.project, session.kind
    )


def _is_early(journal: Journal, call: Call, tools: Mapping[str, Tool]) -> bool:
    """A preview waits until its call is next, since the calls before may change it. Later prompts keep their order."""
    up_to_it = (_tool_of(each, tools) for each in journal.calls.open[1:] if each.id <= call.id)
    return any(tool and tool.preview for tool in up_to_it)


def _repeat(journal: Journal, call: Call) -> Repeat | None:
    if calls.in_doubt(journal.conn, call.fingerprint, journal.session.family):
        return Repeat.CUT_OFF
    if call.fingerprint in calls.undone_in(journal.conn, journal.session.family):
        return Repeat.UNDONE
    return Repeat.RESTORED if restores.in_doubt(journal.conn, journal.session, call.turn_id) else None


def _end_wait(journal: Journal, call: Call, prompt: Prompt) -> None:
    if prompt.state is PromptState.ANSWERED:
        journal.settle(call, Result(CallState.DONE, prompt.answer))
    elif prompt.state is PromptState.APPROVED:
        journal.planning = False
        journal.settle(call, Result(CallState.DONE, f"{prompt.outcome} Plan mode is over. Carry the plan out."))
    else:
        journal.settle(call, Result(CallState.SKIPPED, prompt.outcome))
