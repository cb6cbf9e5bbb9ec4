"""The texts of prompts for approvals, questions and plans. Footers are plain text, and the rest is Markdown."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent.matching.resources import GuardedResource
from agent.permissions.approvals.extra_reasons import format_resource_names
from agent.permissions.approvals.scopes import GRANT_SECONDS
from agent.permissions.approvals.votes import can_decide
from agent.permissions.directory import is_group
from agent.permissions.policy import AskVerdict, RepeatReason
from agent.tools.base import ApprovalScope, CallPreview, Question, Tool
from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line, paragraphs
from storage.records import ApprovalRequirement, Person, PromptKind, ToolCall, UserPrompt

RESTORED_WARNING = "⚠️ I was restored from a backup. This call may have run after that backup was taken."
_REPEAT_WARNINGS = {
    None: "",
    RepeatReason.CUT_OFF: "⚠️ This same call was cut off earlier, and may already have taken effect.",
    RepeatReason.UNDONE: "⚠️ This same call has already run once, in an earlier attempt at this. This would repeat it.",
    RepeatReason.RESTORED: RESTORED_WARNING,
}
CHANGED_WARNING = "⚠️ What this would change is no longer as it was when I last asked, so I ask again."
LAPSED_WARNING = "⚠️ This was approved before, but I could not run it then, so I ask again."

# How much of a call's arguments the first line of its prompt shows.
_LEADING_ARGUMENTS = 3
_NAME_CHARS = 24
_VALUE_CHARS = 48

_PLAIN_WORD = re.compile(r"(?!(true|false|null)$)[A-Za-z][\w./-]*", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """Everything that the prompt for one call's approval shows."""

    call: ToolCall
    tool: Tool
    verdict: AskVerdict
    preview: CallPreview
    scope: ApprovalScope
    held: Sequence[GuardedResource]
    """The call's files and URLs that need an approval of their own."""
    again_because: str = ""
    """The warning to show if people are asked about this call a second time."""

    @property
    def basis(self) -> str:
        """A fingerprint of the state that the prompt assumes. An approval holds only while it stays the same."""
        caution = self.verdict.caution.text if self.verdict.caution else ""
        return self.preview.basis + caution + "".join(resource.name for resource in self.held)


def approval_text(request: ApprovalRequest, requester: Person, subagent: str) -> str:
    """Return the text of an approval prompt. `subagent` is the name of the subagent that made the call, if any."""
    verdict = request.verdict
    arguments = json.loads(request.call.arguments)
    first_line_shows_all = len(arguments) <= _LEADING_ARGUMENTS and all(
        _is_shown_unambiguously(name, value) for name, value in arguments.items()
    )
    unshown = {
        name: value
        for name, value in arguments.items()
        if not first_line_shows_all and name not in request.preview.shown_arguments
    }
    indirect = [resource for resource in request.held if resource.name not in arguments.values()]
    scope = escape_markdown(request.scope.covers)
    covers = f"Approving for this session covers {scope}, for {format_duration(GRANT_SECONDS)}."
    return paragraphs(
        _first_line(request, arguments, requester, subagent),
        _REPEAT_WARNINGS[verdict.repeat],
        request.again_because,
        f"It reaches {format_resource_names(indirect)}." if indirect else "",
        f"⚠️ {verdict.caution.text}" if verdict.caution else "",
        _reveal_hidden(request.preview.text),
        f"```json\n{_reveal_hidden(json.dumps(unshown, indent=2, ensure_ascii=False))}\n```" if unshown else "",
        covers if verdict.grantable else "",
    )


def _first_line(request: ApprovalRequest, arguments: Mapping[str, object], requester: Person, subagent: str) -> str:
    """Say who wants to run what. A phone's notification shows only this line, so it must be clear by itself."""
    first_sentence = re.split(r"(?<=[.!?])\s|\n", request.tool.description.strip(), maxsplit=1)[0]
    purpose = one_line(first_sentence.rstrip("."), 100)
    leading = [
        f"{one_line(name, _NAME_CHARS)} = {one_line(_as_text(value), _VALUE_CHARS)}"
        for name, value in list(arguments.items())[:_LEADING_ARGUMENTS]
    ]
    if len(arguments) > _LEADING_ARGUMENTS:
        leading.append("and more below")
    # Inside a code span, the model's values cannot become links or emphasis.
    values = ", ".join(leading).replace("`", "'")
    asker = f"{requester.name}'s subagent {subagent}" if subagent else requester.name
    line = f"{escape_markdown(asker)} wants to run `{request.call.tool}`"
    if leading:
        line += f" with `{values}`"
    return f"{line}. {escape_markdown(purpose)}." if purpose else f"{line}."


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_shown_unambiguously(name: str, value: object) -> bool:
    """Whether the first line shows this argument in full, and in a way that cannot be read as anything else."""
    clear = _PLAIN_WORD.fullmatch(value) if isinstance(value, str) else isinstance(value, int | float)
    return bool(clear and _PLAIN_WORD.fullmatch(name)) and len(name) <= _NAME_CHARS and len(str(value)) <= _VALUE_CHARS


def _reveal_hidden(text: str) -> str:
    """Spell out the characters that hide or reorder text, because the approver must see everything that will run."""
    hidden = {char for char in set(text) - {"\n", "\t"} if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp")}
    escapes = {ord(char): f"\\u{ord(char):04x}" if char == "\x7f" else json.dumps(char)[1:-1] for char in hidden}
    return text.translate(escapes)


def question_text(asked: Question) -> str:
    numbered = (f"{number}. {escape_markdown(option)}" for number, option in enumerate(asked.options, 1))
    return paragraphs(asked.text, "\n".join(numbered))


def plan_text(text: str, requester: Person) -> str:
    return paragraphs(
        f"Here is my plan for {escape_markdown(requester.name)}. I change nothing until it is approved.", text
    )


def footer_text(prompt: UserPrompt, now: float) -> str:
    """Return the line under an open prompt, which says who can respond, how, and by when."""
    left = format_duration(prompt.deadline - now)
    if prompt.kind is PromptKind.QUESTION:
        how = "reply with a number, or in your own words" if prompt.options else "just reply"
        return f"For {prompt.authors[0].name} to answer within {left}: {how}"
    return f"For {describe_deciders(prompt)} to decide within {left}: !approve {prompt.id} or !deny {prompt.id}"


def reminder_text(prompt: UserPrompt, now: float) -> str:
    left = format_duration(prompt.deadline - now)
    whose = f"{escape_markdown(prompt.authors[0].name)}'s"
    if prompt.kind is PromptKind.QUESTION:
        return f"My question is still open. In {left} I go on without an answer."
    what = f"The plan for {whose} request" if prompt.kind is PromptKind.PLAN else f"{whose} call of `{prompt.tool}`"
    return f"{what} still waits, and is denied in {left}: `!approve {prompt.id}` or `!deny {prompt.id}`."


def describe_deciders(prompt: UserPrompt) -> str:
    """Describe who can decide a prompt, such as "Ana or an admin"."""

    def describe(requirement: ApprovalRequirement) -> str:
        requester = prompt.authors[0]
        default = f"{requester.name} or an admin" if requirement.self_approve and can_decide(requester) else "an admin"
        limits = [f"{requirement.quorum} must approve"] if requirement.quorum > 1 else []
        if not requirement.self_approve:
            limits.append("not whoever asked")
        who = _describe_approvers(requirement.approvers) or default
        return f"{who} ({', '.join(limits)})" if limits else who

    return ", and ".join(dict.fromkeys(map(describe, prompt.terms)))


def _describe_approvers(patterns: Sequence[str]) -> str:
    """Name the roles and groups. A raw id means nothing to a reader, so such people get a mention instead."""
    names = (
        pattern.partition(":")[2] if pattern.startswith("role:") or is_group(pattern) else "a named approver"
        for pattern in patterns
    )
    return " or ".join(dict.fromkeys(names))
