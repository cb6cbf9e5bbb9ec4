"""The life of a prompt for an approval or an answer: opened, reminded of, updated, expired or closed.

Each function keeps the stored prompt, its posts and the audit log in step, inside the caller's transaction.
"""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.outlet import Outlet
from agent.permissions import phrasing
from agent.permissions.paging import Pager
from agent.permissions.rules import AGAIN
from agent.tools.contract import Scope
from storage import outbox, prompts, sessions
from storage.records import Call, Content, Person, PostKind, Prompt, PromptKind, PromptState, Terms, Turn

CALL_OVER = "the call that asked is over"
LONGEST_NOTICE = 3600.0
"""The reminder is sent when a third of a prompt's time is left, but at most this long before the deadline."""
DELIVERY_SECONDS = 3600.0
"""How long a prompt may wait in the outbox before it expires, unless its own timeout is longer."""


@dataclass(frozen=True, kw_only=True)
class Asking:
    """Describes a prompt that is about to be opened: what it says, who must decide, and how long they have."""

    kind: PromptKind
    text: str
    terms: tuple[Terms, ...]
    timeout: float
    scope: Scope | None = None
    """What an approval "for this session" would cover. None if the prompt does not offer that choice."""
    options: tuple[str, ...] = ()
    live: bool = False
    """Whether a running call waits for the response, in which case the prompt ends with that call."""
    basis: str = ""
    """A fingerprint of the state that the text assumes. An approval holds only while it stays the same."""
    text_outside_place: str = ""
    """The text for approvers who are not in the place, if the full text would tell them more than the call does."""


def ask(outlet: Outlet, pager: Pager, turn: Turn, call: Call, spec: Asking) -> Prompt:
    """Store a new prompt for a call, and post it to the people who can decide it."""
    prompt = Prompt(
        id=prompts.unused_id(outlet.conn),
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
    )
    prompt = _with_deadline_from(prompt, outlet.now)
    options = spec.options if spec.kind is PromptKind.QUESTION else None
    content = Content(spec.text, phrasing.footer(prompt, outlet.now), prompt.id, prompt.grantable, options)
    post_kind = PostKind.PROMPT if spec.kind is PromptKind.APPROVAL else PostKind.QUESTION
    markers = pager.page(outlet, prompt, post_kind, content, spec.text_outside_place)
    prompt = replace(prompt, posts=markers)
    prompts.add(outlet.conn, prompt)
    audit(outlet, prompt, "asked", turn.requester)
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


def _with_deadline_from(prompt: Prompt, now: float) -> Prompt:
    deadline = now + prompt.timeout
    return replace(prompt, deadline=deadline, remind_at=deadline - min(prompt.timeout / 3, LONGEST_NOTICE))


def remind_if_due(outlet: Outlet, pager: Pager, prompt: Prompt) -> None:
    if prompt.remind_at and prompt.remind_at <= outlet.now:
        prompts.save_if_open(outlet.conn, replace(prompt, remind_at=None))
        pager.page(outlet, prompt, PostKind.NOTICE, Content(phrasing.reminder(prompt, outlet.now)))


def save(outlet: Outlet, prompt: Prompt, footer: str) -> bool:
    """Store a change to an open prompt, and give its posts this footer. Return False if it was already closed."""
    if not prompts.save_if_open(outlet.conn, prompt):
        return False
    for marker in prompt.posts:
        post = outbox.get(outlet.conn, marker)
        if not post:
            continue
        if prompt.state is PromptState.OPEN:
            outlet.revise_on(post, replace(post.content, footer=footer))
        else:
            outlet.revise_on(post, Content(post.content.text, footer))  # Without its buttons.
    return True


def close(outlet: Outlet, prompt: Prompt, state: PromptState, outcome: str, by: Person | None = None) -> Prompt:
    """Close a prompt, unless it is closed already. Return the prompt as it is now stored."""
    closed = replace(prompt, state=state, outcome=outcome)
    if not save(outlet, closed, outcome):
        return prompts.get(outlet.conn, prompt.id) or prompt
    audit(outlet, closed, state, by, outcome)
    return closed


def withdraw(outlet: Outlet, prompt: Prompt, cause: str) -> Prompt:
    """Close a prompt that no longer needs a response."""
    return close(outlet, prompt, PromptState.WITHDRAWN, f"Withdrawn: {cause}.")


def expire_if_due(outlet: Outlet, prompt: Prompt) -> Prompt:
    """Close a prompt whose time is up, and return its current state.

    A prompt's time does not run while its post is still waiting in the outbox.
    """
    next_due = min(prompt.remind_at or prompt.deadline, prompt.deadline)
    if prompt.state is not PromptState.OPEN or next_due > outlet.now:
        return prompt
    is_question = prompt.kind is PromptKind.QUESTION
    unsent_since = outbox.unsent_since(outlet.conn, prompt.posts[0]) if prompt.timeout else None
    if unsent_since is not None:
        if outlet.now < unsent_since + max(DELIVERY_SECONDS, prompt.timeout):
            postponed = _with_deadline_from(prompt, outlet.now)
            prompts.save_if_open(outlet.conn, postponed)
            return postponed
        outcome = "It could not be delivered in time." if is_question else "Denied: it could not be delivered in time."
        return close(outlet, prompt, PromptState.EXPIRED, outcome)
    if prompt.deadline > outlet.now:
        return prompt
    outcome = "It timed out with no answer." if is_question else "Denied: it timed out with no decision."
    return close(outlet, prompt, PromptState.EXPIRED, outcome)


def was_repeated(conn: Connection, call: Call) -> bool:
    """Whether someone approved this call knowing that it repeats an earlier write."""
    approved = (prompt for prompt in prompts.of_call(conn, call.id) if prompt.state is PromptState.APPROVED)
    return any(requirement.rule.endswith(AGAIN) for prompt in approved for requirement in prompt.terms)


def rules_of(requirements: tuple[Terms, ...]) -> str:
    """Return the names of the rules behind these requirements, for the audit log."""
    return ", ".join(dict.fromkeys(requirement.label for requirement in requirements))


def audit(outlet: Outlet, prompt: Prompt, event: str, person: Person | None, detail: str = "") -> None:
    outlet.audit(f"prompt {event}", person, prompt.call_id, rules_of(prompt.terms), detail, prompt.id)
