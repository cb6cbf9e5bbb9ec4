"""The API operations that list the prompts that wait for the sender, and take decisions through the inbox."""

from dataclasses import replace
from typing import Literal

from aiohttp import web
from pydantic import Field
from sqlalchemy import Connection

from agent.permissions.deciding import chosen
from agent.permissions.directory import API
from bot.accounts import WEB
from bot.http.api.operations import Caller, Operation
from bot.http.api.sending import as_words, handled, own_thread
from bot.http.api.shapes import ByNumber, Once, Page, Person, Shape, Time, sliced
from bot.http.chat import MAX_MESSAGE_CHARS
from bot.http.errors import error
from bot.http.waiting import Waiting, waiting_for
from channels import contract
from storage import inbox, prompts, receipts, records
from storage.records import PromptKind, Thread


class Prompt(Shape):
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
    choice: Literal["approve", "session", "deny", "answer"]
    """`session` also approves the later calls that the prompt's text names, for eight hours."""
    text: str = Field(default="", max_length=MAX_MESSAGE_CHARS)
    """The reason for a denial, or the answer."""


# The state of a prompt after a decision.
class Decided(Shape):
    state: records.PromptState
    """Still `open` if it needs more approvals."""
    outcome: str


def _to_prompt_schema(pending: Waiting) -> Prompt:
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


def _available_choices(pending: Waiting) -> list[Literal["approve", "session", "deny", "answer"]]:
    if not pending.may_approve:
        return ["deny"]
    if pending.prompt.kind is PromptKind.QUESTION:
        return ["answer", "deny"]
    return ["approve", "session", "deny"] if pending.prompt.grantable else ["approve", "deny"]


async def _pending_prompts(ctx: Caller) -> list[Waiting]:
    if ctx.viewer.person.id == API.id:
        return []
    viewer = replace(ctx.viewer, scope=await ctx.sight_of_all())
    return await ctx.db.read(waiting_for, ctx.services.users, viewer)


async def list_prompts(ctx: Caller, query: ByNumber) -> Page[Prompt]:
    """The open prompts that you may decide, the most pressing first."""
    return sliced([_to_prompt_schema(pending) for pending in await _pending_prompts(ctx)], query)


async def decide(ctx: Caller, prompt_id: str, body: Decision) -> Decided:
    """Approve, deny or answer an open prompt."""
    if ctx.viewer.person.id == API.id:
        raise error(web.HTTPForbidden, "not_a_person", "The operator's token decides no prompt. That takes a person.")
    event_id = f"prompt:{prompt_id}:{body.id}"
    kind = await _kind_already_stored(ctx, event_id) or await _submit_decision(ctx, prompt_id, event_id, body)
    await handled(ctx, inbox.Key(WEB, ctx.viewer.place, event_id, kind))
    return await ctx.db.read(_read_outcome, prompt_id, Thread(WEB, ctx.viewer.place, event_id))


async def _kind_already_stored(ctx: Caller, event_id: str) -> str | None:
    """Return the kind of the inbox event, if this request is a retry."""
    for kind in ("decision", "message"):
        if await ctx.db.read(inbox.has, inbox.Key(WEB, ctx.viewer.place, event_id, kind)):
            return kind
    return None


async def _submit_decision(ctx: Caller, prompt_id: str, event_id: str, body: Decision) -> str:
    """Put the decision in the inbox, and return the kind of the event.

    Each decision gets a thread of its own, so that a refusal posted in that thread can only be about this decision.
    """
    person_id = ctx.viewer.person.id
    channel = ctx.services.web_channel
    text = body.text.strip()
    open_prompts = {pending.prompt.id: pending.prompt for pending in await _pending_prompts(ctx)}
    prompt = open_prompts.get(prompt_id)
    if not prompt:
        raise error(web.HTTPNotFound, "no_prompt", "There is no such open prompt that you may decide.")
    if body.choice == "answer" and not text:
        raise error(web.HTTPConflict, "no_answer", "Put the answer in `text`.")
    if body.choice == "answer" and prompt.kind is PromptKind.QUESTION and not (prompt.live or chosen(prompt, text)):
        # An answer in the person's own words reaches the model only as a message in the session.
        thread = await own_thread(ctx, records.family_of(prompt.session_id))
        if not thread:
            raise error(web.HTTPConflict, "not_writable", "Choose one of its options, or answer in its thread.")
        await channel.say(person_id, event_id, as_words(text), thread.root)
        return "message"
    await channel.decide(
        contract.Decision(ctx.viewer.place, event_id, event_id, person_id, prompt_id, body.choice, text)
    )
    return "decision"


def _read_outcome(conn: Connection, prompt_id: str, thread: Thread) -> Decided:
    if refusal := receipts.first_notice(conn, thread, 0, private=True):
        raise error(web.HTTPConflict, "refused", refusal)
    if not (prompt := prompts.get(conn, prompt_id)):
        raise error(web.HTTPNotFound, "no_prompt", "That prompt is no longer kept.")
    return Decided.model_validate(prompt)


OPERATIONS = [
    Operation("GET", "/prompts", list_prompts),
    Operation(
        "POST",
        "/prompts/{prompt_id}/decision",
        decide,
        refusals={403: "The operator's token decides no prompt.", 409: "The decision changed nothing."},
    ),
]
