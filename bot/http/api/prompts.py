"""Lists the prompts that wait for the caller, and takes their decisions through the inbox."""

from dataclasses import replace
from typing import Literal

from aiohttp import web
from pydantic import Field
from sqlalchemy import Connection

from agent.permissions.deciding import chosen
from agent.permissions.directory import API
from bot.accounts import WEB
from bot.http.api.operations import Caller, Operation
from bot.http.api.sending import as_words, channel_of, handled, own_thread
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


class Decided(Shape):
    state: records.PromptState
    """Still `open` if it needs more approvals."""
    outcome: str


def _shown(waiting: Waiting) -> Prompt:
    prompt = waiting.prompt
    approvals = ["approve", "session"] if prompt.grantable else ["approve"]
    yes = ["answer"] if prompt.kind is PromptKind.QUESTION else approvals
    return Prompt.model_validate(
        {name: getattr(prompt, name) for name in ("id", "kind", "tool", "options", "votes", "deadline")}
        | {"session_id": waiting.session_id, "text": waiting.text, "requester": prompt.authors[0]}
        | {"choices": [*yes, "deny"] if waiting.may_approve else ["deny"]}
    )


async def _waiting(caller: Caller) -> list[Waiting]:
    if caller.viewer.person.id == API.id:
        return []
    viewer = replace(caller.viewer, sight=await caller.sight_of_all())
    return await caller.app.db.read(waiting_for, caller.app.services.directory, viewer)


async def list_prompts(caller: Caller, query: ByNumber) -> Page[Prompt]:
    """The open prompts that you may decide, the most pressing first."""
    return sliced([_shown(each) for each in await _waiting(caller)], query)


async def decide(caller: Caller, prompt_id: str, body: Decision) -> Decided:
    """Approve, deny or answer an open prompt."""
    db, viewer, name = caller.app.db, caller.viewer, f"prompt:{prompt_id}:{body.id}"
    if viewer.person.id == API.id:
        raise error(web.HTTPForbidden, "not_a_person", "The operator's token decides no prompt. That takes a person.")
    keys = [inbox.Key(WEB, viewer.place, name, kind) for kind in ("decision", "message")]
    if not (key := next(iter([each for each in keys if await db.read(inbox.has, each)]), None)):
        key = inbox.Key(WEB, viewer.place, name, await _hand_in(caller, prompt_id, name, body))
    await handled(caller, key)
    return await db.read(_outcome, prompt_id, Thread(WEB, viewer.place, name))


async def _hand_in(caller: Caller, prompt_id: str, name: str, body: Decision) -> str:
    """Gives the kind of the event. A decision has a thread to itself, so that a refusal there can only be its own."""
    person, channel, text = caller.viewer.person.id, channel_of(caller), body.text.strip()
    if not (prompt := next((each.prompt for each in await _waiting(caller) if each.prompt.id == prompt_id), None)):
        raise error(web.HTTPNotFound, "no_prompt", "There is no such open prompt that you may decide.")
    if body.choice == "answer" and not text:
        raise error(web.HTTPConflict, "no_answer", "Put the answer in `text`.")
    if body.choice == "answer" and prompt.kind is PromptKind.QUESTION and not (prompt.live or chosen(prompt, text)):
        # The model gets a person's own words only as a message of the session.
        if not (thread := await own_thread(caller, records.family_of(prompt.session_id))):
            raise error(web.HTTPConflict, "not_writable", "Choose one of its options, or answer in its thread.")
        await channel.say(person, name, as_words(text), thread.root)
        return "message"
    await channel.decide(contract.Decision(caller.viewer.place, name, name, person, prompt_id, body.choice, text))
    return "decision"


def _outcome(conn: Connection, prompt_id: str, thread: Thread) -> Decided:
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
