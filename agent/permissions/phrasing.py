"""What a prompt says. Footers are plain text, the rest Markdown."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from agent.duration import spoken
from agent.permissions.cautions import names_of
from agent.permissions.directory import is_group
from agent.permissions.resources import Resource
from agent.permissions.rules import Ask, Repeat
from agent.permissions.scopes import GRANT_SECONDS
from agent.permissions.votes import can_decide
from agent.tools.contract import Preview, Question, Scope, Tool
from agent.wording import escape, one_line, paragraphs
from storage.records import Call, Person, Prompt, PromptKind, Terms

RESTORED = "⚠️ I was restored from a backup. This call may have run after that backup was taken."
_WARNINGS = {
    None: "",
    Repeat.CUT_OFF: "⚠️ This same call was cut off earlier, and may already have taken effect.",
    Repeat.UNDONE: "⚠️ This same call has already run once, in an earlier attempt at this. This would repeat it.",
    Repeat.RESTORED: RESTORED,
}
CHANGED = "⚠️ What this would change is no longer as it was when I last asked, so I ask again."
LAPSED = "⚠️ This was approved before, but I could not run it then, so I ask again."
_LEADING_ARGUMENTS, _NAME_CHARS, _VALUE_CHARS = 3, 24, 48
_WORD = re.compile(r"(?!(true|false|null)$)[A-Za-z][\w./-]*", re.ASCII)


@dataclass(frozen=True)
class ApprovalRequest:
    """All that a prompt for an approval shows."""

    call: Call
    tool: Tool
    ask: Ask
    preview: Preview
    scope: Scope
    held: Sequence[Resource]
    """The call's files and URLs that need an approval of their own."""
    again_because: str = ""

    @property
    def basis(self) -> str:
        """What the prompt takes for granted. An approval holds only while that is so."""
        caution = self.ask.caution.text if self.ask.caution else ""
        return self.preview.basis + caution + "".join(each.name for each in self.held)


def approval(request: ApprovalRequest, requester: Person, subagent: str) -> str:
    """The first line is what a phone's notification shows, so it alone says who wants what."""
    call, tool, ask, preview = request.call, request.tool, request.ask, request.preview
    arguments = json.loads(call.arguments)
    purpose = one_line(re.split(r"(?<=[.!?])\s|\n", tool.description.strip(), maxsplit=1)[0].rstrip("."), 100)
    gist = [
        f"{one_line(name, _NAME_CHARS)} = {one_line(_as_text(value), _VALUE_CHARS)}"
        for name, value in list(arguments.items())[:_LEADING_ARGUMENTS]
    ]
    if len(arguments) > _LEADING_ARGUMENTS:
        gist.append("and more below")
    # In a code span, the model's values can't become links or emphasis.
    values = f" with `{', '.join(gist).replace('`', chr(39))}`" if gist else ""
    asker = f"{requester.name}'s subagent {subagent}" if subagent else requester.name
    lead = f"{escape(asker)} wants to run `{call.tool}`{values}"

    said = len(arguments) <= _LEADING_ARGUMENTS and all(_is_plain(*each) for each in arguments.items())
    rest = {name: value for name, value in arguments.items() if not said and name not in preview.shows}
    indirect = [each for each in request.held if each.name not in arguments.values()]
    covers = f"Approving for this session covers {escape(request.scope.covers)}, for {spoken(GRANT_SECONDS)}."
    return paragraphs(
        f"{lead}. {escape(purpose)}." if purpose else f"{lead}.",
        _WARNINGS[ask.repeat],
        request.again_because,
        f"It reaches {names_of(indirect)}." if indirect else "",
        f"⚠️ {ask.caution.text}" if ask.caution else "",
        _visible(preview.text),
        f"```json\n{_visible(json.dumps(rest, indent=2, ensure_ascii=False))}\n```" if rest else "",
        covers if ask.grantable else "",
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_plain(name: str, value: object) -> bool:
    """Whether the first line shows it whole, and in a way that can be read as nothing else."""
    clear = _WORD.fullmatch(value) if isinstance(value, str) else isinstance(value, int | float)
    return bool(clear and _WORD.fullmatch(name)) and len(name) <= _NAME_CHARS and len(str(value)) <= _VALUE_CHARS


def _visible(text: str) -> str:
    """The approver must see all that will run, so characters that hide or reorder text are spelled out."""
    hiding = {c for c in set(text) - {"\n", "\t"} if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")}
    return text.translate({ord(c): f"\\u{ord(c):04x}" if c == "\x7f" else json.dumps(c)[1:-1] for c in hiding})


def question(asked: Question) -> str:
    numbered = (f"{number}. {escape(option)}" for number, option in enumerate(asked.options, 1))
    return paragraphs(asked.text, "\n".join(numbered))


def plan(text: str, requester: Person) -> str:
    return paragraphs(f"Here is my plan for {escape(requester.name)}. I change nothing until it is approved.", text)


def footer(prompt: Prompt, now: float) -> str:
    left = spoken(prompt.deadline - now)
    if prompt.kind is PromptKind.QUESTION:
        how = "reply with a number, or in your own words" if prompt.options else "just reply"
        return f"For {prompt.authors[0].name} to answer within {left}: {how}"
    return f"For {deciders(prompt)} to decide within {left}: !approve {prompt.id} or !deny {prompt.id}"


def reminder(prompt: Prompt, now: float) -> str:
    left, whose = spoken(prompt.deadline - now), f"{escape(prompt.authors[0].name)}'s"
    if prompt.kind is PromptKind.QUESTION:
        return f"My question is still open. In {left} I go on without an answer."
    what = f"The plan for {whose} request" if prompt.kind is PromptKind.PLAN else f"{whose} call of `{prompt.tool}`"
    return f"{what} still waits, and is denied in {left}: `!approve {prompt.id}` or `!deny {prompt.id}`."


def deciders(prompt: Prompt) -> str:
    def of(terms: Terms) -> str:
        requester = prompt.authors[0]
        default = f"{requester.name} or an admin" if terms.self_approve and can_decide(requester) else "an admin"
        limits = [f"{terms.quorum} must approve"] if terms.quorum > 1 else []
        if not terms.self_approve:
            limits.append("not whoever asked")
        who = _approvers(terms.approvers) or default
        return f"{who} ({', '.join(limits)})" if limits else who

    return ", and ".join(dict.fromkeys(map(of, prompt.terms)))


def _approvers(patterns: Sequence[str]) -> str:
    """An id means nothing to a reader. The people behind them are mentioned instead."""
    names = (
        pattern.partition(":")[2] if pattern.startswith("role:") or is_group(pattern) else "a named approver"
        for pattern in patterns
    )
    return " or ".join(dict.fromkeys(names))
