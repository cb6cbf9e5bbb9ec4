"""The life of a prompt, with its posts and the audit trail kept in step: asked, recalled, voted on, closed."""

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
"""The reminder comes when a third of the time is left, and at most this long before the end."""
DELIVERY_SECONDS = 3600.0
"""How long a prompt waits to be delivered, unless its own timeout is longer."""


@dataclass(frozen=True)
class Asking:
    """What to put to people."""

    kind: PromptKind
    text: str
    terms: tuple[Terms, ...]
    timeout: float
    scope: Scope | None = None
    """What "for this session" would cover. None if that is not on offer."""
    options: tuple[str, ...] = ()
    live: bool = False
    basis: str = ""
    for_outsiders: str = ""
    """The text for approvers who are not in the place, if the whole would tell them more than the call."""


def ask(outlet: Outlet, pager: Pager, turn: Turn, call: Call, asking: Asking) -> Prompt:
    prompt = Prompt(
        id=prompts.unused_id(outlet.conn),
        session_id=turn.session_id,
        call_id=call.id,
        tool=call.tool,
        authors=turn.authors,
        terms=asking.terms,
        grantable=asking.scope is not None,
        posts=(),
        deadline=0,
        timeout=asking.timeout,
        kind=asking.kind,
        options=asking.options,
        live=asking.live,
        basis=asking.basis,
        scope=(asking.scope and asking.scope.key) or "",
        covers=asking.scope.covers if asking.scope else "",
    )
    prompt = _timed_from(prompt, outlet.now)
    options = asking.options if asking.kind is PromptKind.QUESTION else None
    content = Content(asking.text, phrasing.footer(prompt, outlet.now), prompt.id, prompt.grantable, options)
    kind = PostKind.PROMPT if asking.kind is PromptKind.APPROVAL else PostKind.QUESTION
    prompt = replace(prompt, posts=pager.page(outlet, prompt, kind, content, asking.for_outsiders))
    prompts.add(outlet.conn, prompt)
    audit(outlet, prompt, "asked", turn.requester)
    return prompt


def start_timeout(conn: Connection, prompt_id: str, now: float) -> None:
    """Give a prompt its whole time from now, because one of its posts has just been delivered."""
    if not (prompt := prompts.get(conn, prompt_id)):
        return
    sessions.lock(conn, prompt.session_id)
    # The session wakes at the earlier time that it knew of, and then waits for the new one.
    if (prompt := prompts.get(conn, prompt_id)) and prompt.timeout:
        prompts.save_if_open(conn, _timed_from(prompt, now))


def _timed_from(prompt: Prompt, now: float) -> Prompt:
    deadline = now + prompt.timeout
    return replace(prompt, deadline=deadline, remind_at=deadline - min(prompt.timeout / 3, LONGEST_NOTICE))


def remind_if_due(outlet: Outlet, pager: Pager, prompt: Prompt) -> None:
    if prompt.remind_at and prompt.remind_at <= outlet.now:
        prompts.save_if_open(outlet.conn, replace(prompt, remind_at=None))
        pager.page(outlet, prompt, PostKind.NOTICE, Content(phrasing.reminder(prompt, outlet.now)))


def save(outlet: Outlet, prompt: Prompt, footer: str) -> bool:
    """Store a change to an open prompt, and show it. False if the prompt was closed already."""
    if not prompts.save_if_open(outlet.conn, prompt):
        return False
    for post in filter(None, (outbox.get(outlet.conn, marker) for marker in prompt.posts)):
        content = replace(post.content, footer=footer)
        outlet.revise_on(post, content if prompt.state is PromptState.OPEN else Content(content.text, footer))
    return True


def close(outlet: Outlet, prompt: Prompt, state: PromptState, outcome: str, by: Person | None = None) -> Prompt:
    """Returns the prompt as it now stands."""
    closed = replace(prompt, state=state, outcome=outcome)
    if not save(outlet, closed, outcome):
        return prompts.get(outlet.conn, prompt.id) or prompt
    audit(outlet, closed, state, by, outcome)
    return closed


def withdraw(outlet: Outlet, prompt: Prompt, cause: str) -> Prompt:
    return close(outlet, prompt, PromptState.WITHDRAWN, f"Withdrawn: {cause}.")


def expire_if_due(outlet: Outlet, prompt: Prompt) -> Prompt:
    """The prompt as it now stands. Its time does not run while its post waits in the outbox."""
    if prompt.state is not PromptState.OPEN or min(prompt.remind_at or prompt.deadline, prompt.deadline) > outlet.now:
        return prompt
    asked = prompt.kind is PromptKind.QUESTION
    if prompt.timeout and (since := outbox.unsent_since(outlet.conn, prompt.posts[0])) is not None:
        if outlet.now < since + max(DELIVERY_SECONDS, prompt.timeout):
            prompts.save_if_open(outlet.conn, postponed := _timed_from(prompt, outlet.now))
            return postponed
        outcome = "It could not be delivered in time." if asked else "Denied: it could not be delivered in time."
        return close(outlet, prompt, PromptState.EXPIRED, outcome)
    if prompt.deadline > outlet.now:
        return prompt
    outcome = "It timed out with no answer." if asked else "Denied: it timed out with no decision."
    return close(outlet, prompt, PromptState.EXPIRED, outcome)


def was_repeated(conn: Connection, call: Call) -> bool:
    """Whether someone approved this call as a repetition."""
    approved = (each for each in prompts.of_call(conn, call.id) if each.state is PromptState.APPROVED)
    return any(terms.rule.endswith(AGAIN) for prompt in approved for terms in prompt.terms)


def rules_of(terms: tuple[Terms, ...]) -> str:
    return ", ".join(dict.fromkeys(each.label for each in terms))


def audit(outlet: Outlet, prompt: Prompt, what: str, person: Person | None, detail: str = "") -> None:
    outlet.audit(f"prompt {what}", person, prompt.call_id, rules_of(prompt.terms), detail, prompt.id)
