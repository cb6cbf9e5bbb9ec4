"""The life of a prompt for an approval or an answer: opened, reminded of, updated, expired or closed.

Each function keeps the stored prompt, its posts and the audit log in step, inside the caller's transaction.
"""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.telemetry import PromptChanged
from agent.permissions.approvals import prompt_texts
from agent.permissions.approvals.notifier import ApproverNotifier
from agent.permissions.policy import REPEAT_SUFFIX
from agent.sessions.writer import SessionWriter
from agent.tools.base import ApprovalScope
from storage.queries import outbox, prompts, sessions
from storage.records import (
    ApprovalRequirement,
    Person,
    PostContent,
    PostKind,
    PromptKind,
    PromptState,
    ToolCall,
    Turn,
    UserPrompt,
)

CALL_OVER = "the call that asked is over"
MAX_REMINDER_LEAD_SECONDS = 3600.0
"""The reminder is sent when a third of a prompt's time is left, but at most this long before the deadline."""
DELIVERY_SECONDS = 3600.0
"""How long a prompt may wait in the outbox before it expires, unless its own timeout is longer."""


@dataclass(frozen=True, kw_only=True)
class PromptSpec:
    """Describes a prompt that is about to be opened: what it says, who must decide, and how long they have."""

    kind: PromptKind
    text: str
    terms: tuple[ApprovalRequirement, ...]
    timeout: float
    scope: ApprovalScope | None = None
    """What an approval "for this session" would cover. None if the prompt does not offer that choice."""
    options: tuple[str, ...] = ()
    live: bool = False
    """Whether a running call waits for the response, in which case the prompt ends with that call."""
    basis: str = ""
    """A fingerprint of the state that the text assumes. An approval holds only while it stays the same."""
    text_outside_place: str = ""
    """The text for approvers who are not in the place, if the full text would tell them more than the call does."""
    warns_of_restore: bool = False
    """Whether the text says that the call may have run after a restored backup was taken."""


def open_prompt(
    writer: SessionWriter, notifier: ApproverNotifier, turn: Turn, call: ToolCall, spec: PromptSpec
) -> UserPrompt:
    """Store a new prompt for a call, and post it to the people who can decide it."""
    prompt = UserPrompt(
        id=prompts.unused_id(writer.conn),
        session_id=turn.session_id,
        call_id=call.id,
        tool=call.tool,
        authors=turn.authors,
        terms=spec.terms,
        grantable=spec.scope is not None,
        posts=(),
        deadline=0,
        timeout=spec.timeout,
        kind=spec.kind,
        options=spec.options,
        live=spec.live,
        basis=spec.basis,
        scope=(spec.scope and spec.scope.key) or "",
        covers=spec.scope.covers if spec.scope else "",
        warns_of_restore=spec.warns_of_restore,
    )
    prompt = _with_deadline_from(prompt, writer.now)
    options = spec.options if spec.kind is PromptKind.QUESTION else None
    content = PostContent(spec.text, prompt_texts.footer_text(prompt, writer.now), prompt.id, prompt.grantable, options)
    post_kind = PostKind.PROMPT if spec.kind is PromptKind.APPROVAL else PostKind.QUESTION
    markers = notifier.send(writer, prompt, post_kind, content, spec.text_outside_place)
    prompt = replace(prompt, posts=markers)
    prompts.add(writer.conn, prompt)
    audit_prompt(writer, prompt, "asked", turn.requester)
    return prompt


def start_timeout(conn: Connection, prompt_id: str, now: float) -> None:
    """Give a prompt its whole time from now, because one of its posts has just been delivered."""
    prompt = prompts.get(conn, prompt_id)
    if not prompt:
        return
    sessions.lock(conn, prompt.session_id)
    prompt = prompts.get(conn, prompt_id)  # Read again, now under the lock.
    if prompt and prompt.timeout:
        # The session still wakes at the old, earlier time, and then parks again until the new one.
        prompts.save_if_open(conn, _with_deadline_from(prompt, now))


def _with_deadline_from(prompt: UserPrompt, now: float) -> UserPrompt:
    deadline = now + prompt.timeout
    return replace(prompt, deadline=deadline, remind_at=deadline - min(prompt.timeout / 3, MAX_REMINDER_LEAD_SECONDS))


def remind_if_due(writer: SessionWriter, notifier: ApproverNotifier, prompt: UserPrompt) -> None:
    if prompt.remind_at and prompt.remind_at <= writer.now:
        prompts.save_if_open(writer.conn, replace(prompt, remind_at=None))
        notifier.send(writer, prompt, PostKind.NOTICE, PostContent(prompt_texts.reminder_text(prompt, writer.now)))


def update_prompt(writer: SessionWriter, prompt: UserPrompt, footer: str) -> bool:
    """Store a change to an open prompt, and give its posts this footer. Return False if it was already closed."""
    if not prompts.save_if_open(writer.conn, prompt):
        return False
    for marker in prompt.posts:
        post = outbox.get(writer.conn, marker)
        if not post:
            continue
        if prompt.state is PromptState.OPEN:
            writer.revise_post(post, replace(post.content, footer=footer))
        else:
            writer.revise_post(post, PostContent(post.content.text, footer))  # Without its buttons.
    return True


def close_prompt(
    writer: SessionWriter, prompt: UserPrompt, state: PromptState, outcome: str, by: Person | None = None
) -> UserPrompt:
    """Close a prompt, unless it is closed already. Return the prompt as it is now stored."""
    closed = replace(prompt, state=state, outcome=outcome)
    if not update_prompt(writer, closed, outcome):
        return prompts.get(writer.conn, prompt.id) or prompt
    audit_prompt(writer, closed, state, by, outcome)
    return closed


def withdraw_prompt(writer: SessionWriter, prompt: UserPrompt, cause: str) -> UserPrompt:
    """Close a prompt that no longer needs a response."""
    return close_prompt(writer, prompt, PromptState.WITHDRAWN, f"Withdrawn: {cause}.")


def expire_if_due(writer: SessionWriter, prompt: UserPrompt) -> UserPrompt:
    """Close a prompt whose time is up, and return its current state.

    A prompt's time does not run while its post is still waiting in the outbox.
    """
    next_due = min(prompt.remind_at or prompt.deadline, prompt.deadline)
    if prompt.state is not PromptState.OPEN or next_due > writer.now:
        return prompt
    is_question = prompt.kind is PromptKind.QUESTION
    unsent_since = outbox.unsent_since(writer.conn, prompt.posts[0]) if prompt.timeout else None
    if unsent_since is not None:
        if writer.now < unsent_since + max(DELIVERY_SECONDS, prompt.timeout):
            postponed = _with_deadline_from(prompt, writer.now)
            prompts.save_if_open(writer.conn, postponed)
            return postponed
        outcome = "It could not be delivered in time." if is_question else "Denied: it could not be delivered in time."
        return close_prompt(writer, prompt, PromptState.EXPIRED, outcome)
    if prompt.deadline > writer.now:
        return prompt
    outcome = "It timed out with no answer." if is_question else "Denied: it timed out with no decision."
    return close_prompt(writer, prompt, PromptState.EXPIRED, outcome)


def was_approved_as_repeat(conn: Connection, call: ToolCall) -> bool:
    """Whether someone approved this call knowing that it repeats an earlier write."""
    approved = (prompt for prompt in prompts.of_call(conn, call.id) if prompt.state is PromptState.APPROVED)
    return any(requirement.rule.endswith(REPEAT_SUFFIX) for prompt in approved for requirement in prompt.terms)


def rule_labels(requirements: tuple[ApprovalRequirement, ...]) -> str:
    """Return the names of the rules behind these requirements, for the audit log."""
    return ", ".join(dict.fromkeys(requirement.label for requirement in requirements))


def audit_prompt(
    writer: SessionWriter, prompt: UserPrompt, event: str, person: Person | None, detail: str = ""
) -> None:
    writer.audit(f"prompt {event}", person, prompt.call_id, rule_labels(prompt.terms), detail, prompt.id)
    writer.dispatcher.report(writer.conn, PromptChanged(event))
