"""The API operations that list the prompts that wait for the sender, and take decisions through the inbox."""

from dataclasses import replace
from typing import Literal

from aiohttp import web
from pydantic import Field
from sqlalchemy import Connection

from agent.permissions.approvals.decisions import find_option
from agent.permissions.directory import API_CALLER
from bot.config.accounts import WEB_ACCOUNT
from bot.web.api.messages import as_plain_text, wait_until_handled, writable_thread
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel, NumberCursorQuery, Once, Page, Person, Time, slice_page
from bot.web.chat import MAX_MESSAGE_CHARS
from bot.web.errors import json_error
from bot.web.pending_prompts import PendingPrompt, pending_prompts_for
from channels import base
from storage import records
from storage.queries import inbox, prompts
from storage.records import PromptKind, Thread
from storage.reports import receipts


class Prompt(ApiModel):
    """An open approval or question, as the sender of the request may see it."""

    id: str
    kind: PromptKind
    session_id: str | None
    """Null if you may know of the call alone."""
    tool: str
    text: str
    """Markdown, as chat shows it."""
    options: list[str]
    """A question's."""
    requester: Person
    votes: list[Person]
    choices: list[Literal["approve", "session", "deny", "answer"]]
    """Those that you have."""
    deadline: Time


class Decision(Once):
    """The request body that approves, denies or answers a prompt."""

    choice: Literal["approve", "session", "deny", "answer"]
    """`session` also approves the later calls that the prompt's text names, for eight hours."""
    text: str = Field(default="", max_length=MAX_MESSAGE_CHARS)
    """The reason for a denial, or the answer."""


class Decided(ApiModel):
    """The state of a prompt after a decision."""

    state: records.PromptState
    """Still `open` if it needs more approvals."""
    outcome: str


def _to_prompt_schema(pending: PendingPrompt) -> Prompt:
    prompt = pending.prompt
    return Prompt(
        id=prompt.id,
        kind=prompt.kind,
        session_id=pending.session_id,
        tool=prompt.tool,
        text=pending.text,
        options=list(prompt.options),
        requester=Person.model_validate(prompt.authors[0]),
        votes=[Person.model_validate(voter) for voter in prompt.votes],
        choices=_available_choices(pending),
        deadline=prompt.deadline,
    )


def _available_choices(pending: PendingPrompt) -> list[Literal["approve", "session", "deny", "answer"]]:
    if not pending.may_approve:
        return ["deny"]
    if pending.prompt.kind is PromptKind.QUESTION:
        return ["answer", "deny"]
    return ["approve", "session", "deny"] if pending.prompt.grantable else ["approve", "deny"]


async def _pending_prompts(ctx: ApiContext) -> list[PendingPrompt]:
    if ctx.principal.person.id == API_CALLER.id:
        return []
    principal = replace(ctx.principal, scope=await ctx.full_scope())
    return await ctx.db.read(pending_prompts_for, ctx.services.directory, principal)


async def list_prompts(ctx: ApiContext, query: NumberCursorQuery) -> Page[Prompt]:
    """The open prompts that you may decide, the most pressing first."""
    return slice_page([_to_prompt_schema(pending) for pending in await _pending_prompts(ctx)], query)


async def decide(ctx: ApiContext, prompt_id: str, body: Decision) -> Decided:
    """Approve, deny or answer an open prompt."""
    if ctx.principal.person.id == API_CALLER.id:
        raise json_error(
            web.HTTPForbidden, "not_a_person", "The operator's token decides no prompt. That takes a person."
        )
    event_id = f"prompt:{prompt_id}:{body.id}"
    kind = await _kind_already_stored(ctx, event_id) or await _submit_decision(ctx, prompt_id, event_id, body)
    await wait_until_handled(ctx, inbox.InboxKey(WEB_ACCOUNT, ctx.principal.place, event_id, kind))
    return await ctx.db.read(_read_outcome, prompt_id, Thread(WEB_ACCOUNT, ctx.principal.place, event_id))


async def _kind_already_stored(ctx: ApiContext, event_id: str) -> str | None:
    """Return the kind of the inbox event, if this request is a retry."""
    for kind in ("decision", "message"):
        if await ctx.db.read(inbox.has, inbox.InboxKey(WEB_ACCOUNT, ctx.principal.place, event_id, kind)):
            return kind
    return None


async def _submit_decision(ctx: ApiContext, prompt_id: str, event_id: str, body: Decision) -> str:
    """Put the decision in the inbox, and return the kind of the event.

    Each decision gets a thread of its own, so that a refusal posted in that thread can only be about this decision.
    """
    person_id = ctx.principal.person.id
    channel = ctx.services.web_channel
    text = body.text.strip()
    open_prompts = {pending.prompt.id: pending.prompt for pending in await _pending_prompts(ctx)}
    prompt = open_prompts.get(prompt_id)
    if not prompt:
        raise json_error(web.HTTPNotFound, "no_prompt", "There is no such open prompt that you may decide.")
    if body.choice == "answer" and not text:
        raise json_error(web.HTTPConflict, "no_answer", "Put the answer in `text`.")
    answers_question = body.choice == "answer" and prompt.kind is PromptKind.QUESTION
    if answers_question and not prompt.live and not find_option(prompt, text):
        # An answer in the person's own words reaches the model only as a message in the session.
        thread = await writable_thread(ctx, records.family_of(prompt.session_id))
        if not thread:
            raise json_error(web.HTTPConflict, "not_writable", "Choose one of its options, or answer in its thread.")
        await channel.submit_message(person_id, event_id, as_plain_text(ctx.services.commands, text), thread.root)
        return "message"
    await channel.submit_decision(
        base.Decision(ctx.principal.place, event_id, event_id, person_id, prompt_id, body.choice, text)
    )
    return "decision"


def _read_outcome(conn: Connection, prompt_id: str, thread: Thread) -> Decided:
    if refusal := receipts.first_notice(conn, thread, 0, private=True):
        raise json_error(web.HTTPConflict, "refused", refusal)
    if not (prompt := prompts.get(conn, prompt_id)):
        raise json_error(web.HTTPNotFound, "no_prompt", "That prompt is no longer kept.")
    return Decided.model_validate(prompt)


OPERATIONS = [
    ApiOperation("GET", "/prompts", list_prompts),
    ApiOperation(
        "POST",
        "/prompts/{prompt_id}/decision",
        decide,
        refusals={403: "The operator's token decides no prompt.", 409: "The decision changed nothing."},
    ),
]
