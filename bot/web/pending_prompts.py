"""Finds the open approvals and questions that one person can decide, for the console and the API."""

import json
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import Connection

from agent.permissions.approvals import votes
from agent.permissions.directory import API_CALLER, UserDirectory
from agent.util.formatting import code_block, escape_markdown, paragraphs
from bot.web.auth import Principal
from storage.queries import outbox
from storage.records import Person, PromptKind, UserPrompt
from storage.reports import overview, visible_sessions

MAX_PROMPTS = 200


@dataclass(frozen=True)
class PendingPrompt:
    """An open prompt, as one person may see it."""

    prompt: UserPrompt
    text: str
    """The prompt's text, in Markdown."""
    session_id: str | None
    """None if the person may know only about the call, and not about its session."""
    may_approve: bool
    """False for someone who can only withdraw their own request, or who has already voted."""


def pending_prompts_for(conn: Connection, directory: UserDirectory, principal: Principal) -> list[PendingPrompt]:
    """Return the prompts that wait for this person, the most urgent first."""
    described = (_as_seen_by(conn, directory, prompt, principal) for prompt in overview.open_prompts(conn))
    return list(islice(filter(None, described), MAX_PROMPTS))


def _as_seen_by(
    conn: Connection, directory: UserDirectory, prompt: UserPrompt, principal: Principal
) -> PendingPrompt | None:
    """Return None if the prompt is not for this person.

    An admin could decide a prompt in anyone's DM, but is shown it only if it is addressed to them.
    """
    person = principal.person
    is_question = prompt.kind is PromptKind.QUESTION
    may_decide = votes.may_answer if is_question else votes.may_deny
    if not may_decide(directory, prompt, person):
        return None
    sees_context = votes.may_answer(directory, prompt, person) or visible_sessions.fully_readable(
        conn, principal.scope, [prompt.session_id]
    )
    if not (sees_context or _is_addressed_to(directory, prompt, person)):
        return None

    has_voted = directory.person_key(person) in map(directory.person_key, prompt.votes)
    may_approve = is_question or (votes.may_approve(directory, prompt, person) and not has_voted)
    post = outbox.get(conn, prompt.posts[0]) if sees_context and prompt.posts else None
    sees_session = sees_context and visible_sessions.get_session(conn, principal.scope, prompt.session_id)
    return PendingPrompt(
        prompt=prompt,
        text=post.content.text if post else _text_without_context(conn, prompt),
        session_id=prompt.session_id if sees_session else None,
        may_approve=may_approve and person.id != API_CALLER.id,
    )


def _is_addressed_to(directory: UserDirectory, prompt: UserPrompt, person: Person) -> bool:
    is_named_approver = any(term.approvers and directory.matches(person, term.approvers) for term in prompt.terms)
    stands_in = not votes.can_decide(prompt.authors[0]) and votes.may_approve(directory, prompt, person)
    identities = directory.identities(person.id)
    is_awaited = any(awaited in identities for awaited in votes.awaited_approvers(directory, prompt))
    return is_named_approver or stands_in or is_awaited


def _text_without_context(conn: Connection, prompt: UserPrompt) -> str:
    """Return the text that was sent to an approver outside the thread, with its warnings, or else the call itself."""
    copy = outbox.get(conn, prompt.posts[-1]) if len(prompt.posts) > 1 else None
    if copy:
        return copy.content.text
    # The JSON is written in ASCII, so that no character can hide or reorder another.
    arguments = json.dumps(json.loads(overview.get_call(conn, prompt.call_id).arguments), indent=2)
    return paragraphs(
        f"{escape_markdown(prompt.authors[0].name)} wants to run `{prompt.tool}`.", code_block(arguments, "json")
    )
