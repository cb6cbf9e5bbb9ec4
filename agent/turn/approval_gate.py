"""Judges a turn's open tool calls: each is refused, put to people for approval, or allowed to run.

An approval never runs a tool directly. `DecisionService` only closes the prompt and wakes the session. The turn's
next commit calls `judge_calls`, which applies the rules again and counts the approval only if it still covers the
call. The turn then starts the calls that `judge_calls` returns.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent.matching.resources import ARGUMENTS_FOR_USE, GuardedResource, ResourceGuard, ResourceRestriction, ResourceUse
from agent.permissions.approvals import extra_reasons, prompt_texts, scopes, user_prompts, votes
from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.permissions.approvals.notifier import ApproverNotifier
from agent.permissions.approvals.prompt_texts import ApprovalRequest
from agent.permissions.approvals.user_prompts import PromptSpec
from agent.permissions.policy import (
    AllowVerdict,
    AskVerdict,
    DenyVerdict,
    PolicyContext,
    RepeatReason,
    ToolPolicy,
    Verdict,
)
from agent.tools.base import (
    ApprovalReason,
    CallPreview,
    PlanProposal,
    Question,
    Tool,
    ToolError,
    TransactionContext,
    WaitForPerson,
)
from agent.tools.execution import ToolResult, failed_result
from agent.tools.toolbox import ToolCatalog
from agent.turn.transaction import TurnTransaction
from agent.util import model_texts, reply_texts
from storage.queries import backups, calls, prompts
from storage.records import (
    ApprovalRequirement,
    CallState,
    PromptKind,
    PromptState,
    ToolCall,
    UserPrompt,
    combine_origins,
)

APPROVAL_GRACE_SECONDS = 3600
"""How long after its prompt's deadline an approval can still be used, for example because the bot was down."""


@dataclass(frozen=True)
class AllowedCall:
    """A tool call that may run now."""

    call: ToolCall
    """The call, with the name of the rule that allows it and the origin that its result will have."""
    tool: Tool
    guard: ResourceGuard


@dataclass(frozen=True, kw_only=True)
class _CallFacts:
    """Everything that the policy needs to know about one call."""

    call: ToolCall
    tool: Tool
    arguments: dict[str, Any]
    policy_context: PolicyContext
    tool_context: TransactionContext
    resources: Sequence[GuardedResource]
    """The files and URLs that the call names."""
    holds: Sequence[tuple[GuardedResource, ResourceRestriction]]
    repeat: RepeatReason | None
    caution: ApprovalReason | None


@dataclass(frozen=True)
class _Permission:
    """Why a call may run: the names of the rules, and the requirements that an approval has met."""

    rule: str
    approved: tuple[ApprovalRequirement, ...] = ()


@dataclass(frozen=True)
class ApprovalGate:
    """Applies the rules to a turn's open calls, and opens the prompts that they need. It runs no tool itself."""

    policy: ToolPolicy
    notifier: ApproverNotifier
    live: bool = False
    """Whether this gate judges the call of a nested agent, whose prompt lasts only as long as the outer call."""
    outsiders: OutsiderPresence = OutsiderPresence.NONE
    """What the platform said about the place of the turn that this gate judges."""

    def judge_calls(self, tx: TurnTransaction, catalog: ToolCatalog) -> list[AllowedCall]:
        """Judge every open call, and return the batch that may run next: adjacent reads, or one write.

        Calls run in the model's order. A refused call is settled here, and a call that needs approval gets its prompt.
        Every call is judged anew each time, so nothing starts on an old verdict.
        """
        allowed_by_id = {call.id: self._judge(tx, call, catalog) for call in tx.calls.open}
        batch: list[AllowedCall] = []
        for position, call in enumerate(tx.calls.open):
            tool = _find_tool(call, catalog)
            writes = not (tool and tool.read_only)
            allowed = allowed_by_id[call.id]
            if allowed and (position == 0 or not writes):
                batch.append(allowed)
            if writes:
                break
        return batch

    def judge_nested_call(self, tx: TurnTransaction, call: ToolCall, tool: Tool) -> ToolCall | None:
        """Judge a nested agent's call. Return it if it may start, or None if it is refused or waits for approval."""
        allowed = replace(self, live=True)._judge(tx, call, ToolCatalog({tool.name: tool}))
        self.process_deadlines(tx)
        return allowed.call if allowed else None

    def wait_for_person(self, tx: TurnTransaction, call: ToolCall, wait: WaitForPerson) -> None:
        """Open the prompt for a question or a plan that a call has returned. The response will be the call's result."""
        terms = (ApprovalRequirement(call.tool, label=call.rule),)
        timeout = tx.agent.settings.question_timeout
        match wait:
            case Question(options=options):
                text = prompt_texts.question_text(wait)
                spec = PromptSpec(kind=PromptKind.QUESTION, text=text, terms=terms, timeout=timeout, options=options)
            case PlanProposal(plan):
                text = prompt_texts.plan_text(plan, tx.turn.requester)
                spec = PromptSpec(kind=PromptKind.PLAN, text=text, terms=terms, timeout=timeout)
        self._open_prompt(tx, tx.calls.mark_waiting(call), spec)

    def process_deadlines(self, tx: TurnTransaction) -> None:
        """Send the reminders that are due, and expire the prompts whose time is up, even while the bot is paused."""
        if not tx.active:
            return
        for prompt in tx.open_prompts:
            current = user_prompts.expire_if_due(tx.writer, prompt)
            if current.state is PromptState.OPEN:
                user_prompts.remind_if_due(tx.writer, self.notifier, current)

    def offered_tools(self, tx: TurnTransaction, catalog: ToolCatalog) -> list[Tool]:
        """Return the tools that the rules could allow in this turn."""
        return self.policy.offered_tools(catalog.tools.values(), _policy_context(tx))

    def uses_internal_source(self, tx: TurnTransaction, catalog: ToolCatalog) -> bool:
        """Whether the verdict on an open call depends on whether outsiders can read the place."""
        for call in tx.calls.open:
            tool = _find_tool(call, catalog)
            if tool and _is_internal(tx, tool, json.loads(call.arguments)):
                return True
        return False

    def is_steered_by_requester(self, tx: TurnTransaction) -> bool:
        """Whether the turn's requester has sent a message that the turn has not read yet."""
        return votes.has_steered(self.policy.directory, tx.turn.requester, tx.inputs.steers)

    # Judging one call

    def _judge(self, tx: TurnTransaction, call: ToolCall, catalog: ToolCatalog) -> AllowedCall | None:
        """Return the call if it may run. Otherwise it has been settled, or it waits for a person."""
        call_prompts = [
            user_prompts.expire_if_due(tx.writer, prompt)
            for prompt in prompts.of_call(tx.conn, call.id)
            if prompt.live == self.live
        ]
        open_prompt = _first_in_state(call_prompts, PromptState.OPEN)

        if refused := _first_in_state(call_prompts, PromptState.DENIED, PromptState.EXPIRED):
            text = f"Not run. {refused.outcome}" if refused.kind is PromptKind.APPROVAL else refused.outcome
            tx.settle(call, ToolResult(CallState.DENIED, text), rule=user_prompts.rule_labels(refused.terms))
            return None
        if open_prompt and self.is_steered_by_requester(tx):
            tx.skip(call, model_texts.new_message_from(tx.turn.requester))
            return None
        # A call with a question or a plan has run already, and only waits for the response.
        question_or_plan = next((prompt for prompt in call_prompts if prompt.kind is not PromptKind.APPROVAL), None)
        if question_or_plan:
            if not open_prompt:
                _settle_with_response(tx, call, question_or_plan)
            return None

        tool = _find_tool(call, catalog)
        if not tool:
            if open_prompt and catalog.is_expected_back(call.tool):
                return None
            if open_prompt:
                user_prompts.withdraw_prompt(tx.writer, open_prompt, "the tool is no longer there")
            tx.settle(call, ToolResult(CallState.FAILED, "Not run: the tool is not available at the moment."))
            return None
        try:
            may_ask = self.live or not _must_wait_to_ask(tx, call, catalog)
            return self._apply_rules(tx, self._gather_facts(tx, call, tool), call_prompts, may_ask=may_ask)
        except ToolError as error:
            tx.settle(call, failed_result(str(error)), "the call can't be made")
            return None

    def _apply_rules(
        self, tx: TurnTransaction, facts: _CallFacts, call_prompts: list[UserPrompt], *, may_ask: bool
    ) -> AllowedCall | None:
        permission = None
        match self._verdict(facts):
            case DenyVerdict(rule, cause):
                tx.settle(facts.call, ToolResult(CallState.DENIED, f"Not run: {cause}."), cause, rule=rule)
            case AllowVerdict(rule):
                permission = _Permission(rule)
            case AskVerdict() as verdict if may_ask:
                permission = self._find_or_request_approval(tx, facts, verdict, call_prompts)
        if not permission:
            return None

        if open_prompt := _first_in_state(call_prompts, PromptState.OPEN):
            user_prompts.withdraw_prompt(tx.writer, open_prompt, "the call is allowed now")
        origin = combine_origins(facts.call.origin, self.policy.result_origin(facts.tool, facts.policy_context))
        guard = facts.tool_context.guard.with_approval(facts.resources, self.policy.rules_met_by(permission.approved))
        return AllowedCall(replace(facts.call, rule=permission.rule, origin=origin), facts.tool, guard)

    def _gather_facts(self, tx: TurnTransaction, call: ToolCall, tool: Tool) -> _CallFacts:
        """This runs the tool's own `opens` and `caution` callbacks, so it may raise `ToolError`."""
        arguments = json.loads(call.arguments)
        policy_context = _policy_context(tx)
        guard = self.policy.resource_guard(tool, arguments, policy_context)
        tool_context = replace(tx.tool_context(), guard=guard)
        is_offered = self.policy.offers(tool, policy_context)
        resources = tool.opens(arguments, tool_context) if tool.opens and is_offered else ()
        holds = [(resource, hold) for resource in resources for hold in guard.holds_on(resource)]
        return _CallFacts(
            call=call,
            tool=tool,
            arguments=arguments,
            policy_context=policy_context,
            tool_context=tool_context,
            resources=resources,
            holds=holds,
            repeat=None if tool.read_only else _repeat_reason(tx, call),
            caution=self._extra_reason_to_ask(tx, tool, arguments, tool_context, holds) if is_offered else None,
        )

    def _extra_reason_to_ask(
        self,
        tx: TurnTransaction,
        tool: Tool,
        arguments: dict[str, Any],
        tool_context: TransactionContext,
        holds: Sequence[tuple[GuardedResource, ResourceRestriction]],
    ) -> ApprovalReason | None:
        exposes_internal_data = (
            self.outsiders is not OutsiderPresence.NONE
            and _is_internal(tx, tool, arguments)
            and not self.policy.is_opened_to_outsiders(tool, arguments, _policy_context(tx))
        )
        return extra_reasons.combine(
            tool.caution(arguments, tool_context) if tool.caution else None,
            extra_reasons.for_credentials(holds),
            extra_reasons.for_outsiders(self.outsiders) if exposes_internal_data else None,
        )

    def _verdict(self, facts: _CallFacts, grants: Collection[tuple[str, str]] = ()) -> Verdict:
        return self.policy.verdict(
            facts.tool, facts.arguments, facts.policy_context, grants, facts.repeat, facts.caution, facts.holds
        )

    # Approvals

    def _find_or_request_approval(
        self, tx: TurnTransaction, facts: _CallFacts, verdict: AskVerdict, call_prompts: list[UserPrompt]
    ) -> _Permission | None:
        """Look for an approval for the session, and then for an approval of this call. With neither, ask for one.

        Return None if the call may not run now: its prompt is open, or a new message has made the call obsolete.
        """
        open_prompt = _first_in_state(call_prompts, PromptState.OPEN)
        # While a prompt is open its preview is not built again, unless an approval for the session could close it.
        if open_prompt and not prompts.active_grants(tx.conn, tx.session.family, open_prompt.scope, tx.writer.now):
            return None

        request = _approval_request(facts, verdict)
        grants = prompts.active_grants(tx.conn, tx.session.family, request.scope.key or "", tx.writer.now)
        if verdict.grantable:
            with_grants = self._verdict(facts, grants)
            if isinstance(with_grants, AllowVerdict):
                return _Permission(with_grants.rule, verdict.requirements)
        if open_prompt:
            return None

        approvals = [
            prompt
            for prompt in call_prompts
            if prompt.state is PromptState.APPROVED and not votes.is_void(self.policy.directory, prompt)
        ]
        if _is_approved(request, approvals, tx.writer.now):
            return _Permission(user_prompts.rule_labels(verdict.requirements), verdict.requirements)
        if self.is_steered_by_requester(tx):
            tx.skip(facts.call, model_texts.new_message_from(tx.turn.requester))
            return None
        again_because = _reason_to_ask_again(request, approvals, call_prompts, tx.writer.now)
        self._request_approval(tx, replace(request, again_because=again_because))
        return None

    def _request_approval(self, tx: TurnTransaction, request: ApprovalRequest) -> None:
        requester = tx.turn.requester
        without_preview = replace(request, preview=CallPreview(""))
        spec = PromptSpec(
            kind=PromptKind.APPROVAL,
            text=prompt_texts.approval_text(request, requester, tx.session.name),
            terms=request.verdict.requirements,
            timeout=request.verdict.timeout,
            scope=request.scope if request.verdict.grantable else None,
            basis=request.basis,
            text_outside_place=prompt_texts.approval_text(without_preview, requester, tx.session.name),
            warns_of_restore=request.verdict.repeat is RepeatReason.RESTORED,
        )
        self._open_prompt(tx, request.call, spec)

    def _open_prompt(self, tx: TurnTransaction, call: ToolCall, spec: PromptSpec) -> None:
        tx.end_reply_early(reply_texts.NEEDS_ANSWER if spec.kind is PromptKind.QUESTION else reply_texts.NEEDS_APPROVAL)
        user_prompts.open_prompt(tx.writer, self.notifier, tx.turn, call, replace(spec, live=self.live))


def _approval_request(facts: _CallFacts, verdict: AskVerdict) -> ApprovalRequest:
    """Describe the call as a prompt would show it now."""
    tool = facts.tool
    held = list(dict.fromkeys(resource for resource, _ in facts.holds))
    preview = tool.preview(facts.arguments, facts.tool_context) if tool.preview else CallPreview("")
    scope = scopes.approval_scope(facts.call, tool, facts.tool_context, preview, held)
    return ApprovalRequest(call=facts.call, tool=tool, verdict=verdict, preview=preview, scope=scope, held=held)


def _is_approved(request: ApprovalRequest, approvals: Sequence[UserPrompt], now: float) -> bool:
    """Whether recent approvals, given while the call looked exactly as it does now, meet every requirement."""
    valid = (prompt for prompt in approvals if _is_recent(prompt, now) and prompt.basis == request.basis)
    met = {requirement for prompt in valid for requirement in prompt.terms}
    return met.issuperset(request.verdict.requirements)


def _is_recent(approval: UserPrompt, now: float) -> bool:
    return now < approval.deadline + APPROVAL_GRACE_SECONDS


def _reason_to_ask_again(
    request: ApprovalRequest, approvals: Sequence[UserPrompt], call_prompts: Sequence[UserPrompt], now: float
) -> str:
    """Return the warning for people who have approved this call before. Empty if nobody has."""
    if any(prompt.basis != request.basis for prompt in approvals):
        return prompt_texts.CHANGED_WARNING
    is_too_old = not all(_is_recent(prompt, now) for prompt in approvals)
    lost_votes = any(prompt.state is PromptState.WITHDRAWN and prompt.votes for prompt in call_prompts)
    return prompt_texts.LAPSED_WARNING if is_too_old or lost_votes else ""


def _first_in_state(call_prompts: Sequence[UserPrompt], *states: PromptState) -> UserPrompt | None:
    return next((prompt for prompt in call_prompts if prompt.state in states), None)


def _find_tool(call: ToolCall, catalog: ToolCatalog) -> Tool | None:
    """Return the call's tool. For a tool with several actions, return the action that the call names."""
    tool = catalog.tools.get(call.tool)
    if tool and tool.actions:
        return tool.actions.get(json.loads(call.arguments).get("action"))
    return tool


def _is_internal(tx: TurnTransaction, tool: Tool, arguments: Mapping[str, Any]) -> bool:
    """Whether a call reaches data that outsiders should not see.

    For a tool that uses the working folder, this depends on the folder. A scratch folder holds only what its own
    thread has supplied, and a project that the config assigns to the place is the operator's choice.
    """
    names_files = tool.opens and any(arguments.get(key) for key in ARGUMENTS_FOR_USE[ResourceUse.READ])
    return tx.has_internal_project if tool.in_project or names_files else tool.internal


def _policy_context(tx: TurnTransaction) -> PolicyContext:
    return PolicyContext(
        authors=tx.turn.authors,
        places=tx.session.places,
        agent=tx.agent.name,
        planning=tx.planning,
        delegated=bool(tx.session.parent_id),
        project_refusal=tx.project_refusal,
        project=tx.session.project,
        kind=tx.session.kind,
    )


def _must_wait_to_ask(tx: TurnTransaction, call: ToolCall, catalog: ToolCatalog) -> bool:
    """Whether it is too early to open this call's prompt.

    A prompt with a preview waits until its call is the next to run, because the calls before it may change the preview.
    The prompts of later calls wait too, so that all prompts appear in order.
    """
    queued_up_to_call = (_find_tool(other, catalog) for other in tx.calls.open[1:] if other.id <= call.id)
    return any(tool and tool.preview for tool in queued_up_to_call)


def _repeat_reason(tx: TurnTransaction, call: ToolCall) -> RepeatReason | None:
    """Return why this write may have run before, or None."""
    if calls.has_unknown_outcome(tx.conn, call.fingerprint, tx.session.family):
        return RepeatReason.CUT_OFF
    if call.fingerprint in calls.undone_in(tx.conn, tx.session.family):
        return RepeatReason.UNDONE
    if backups.turn_predates_restore(tx.conn, tx.session, call.turn_id):
        return RepeatReason.RESTORED
    return None


def _settle_with_response(tx: TurnTransaction, call: ToolCall, prompt: UserPrompt) -> None:
    """Make the response to a closed question or plan the result of its call."""
    if prompt.state is PromptState.ANSWERED:
        tx.settle(call, ToolResult(CallState.DONE, prompt.answer))
    elif prompt.state is PromptState.APPROVED:
        tx.leave_plan_mode()
        tx.settle(call, ToolResult(CallState.DONE, f"{prompt.outcome} Plan mode is over. Carry the plan out."))
    else:
        tx.settle(call, ToolResult(CallState.SKIPPED, prompt.outcome))
