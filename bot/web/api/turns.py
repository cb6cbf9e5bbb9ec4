"""The API operations that read turns."""

from aiohttp import web
from sqlalchemy import Connection

from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel, Call, Page, Person, Time, TimeCursorQuery, WaitQuery, make_page
from bot.web.api.sessions import require_visible_session
from bot.web.errors import json_error
from storage import records
from storage.queries import prompts, sessions
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope, TurnDetails


class Turn(ApiModel):
    """One turn of a session, without its tool calls."""

    id: str
    session_id: str
    state: records.TurnState
    """A `parked` turn waits for a person, a subagent or the end of a pause."""
    authors: list[Person]
    """The requester, then everyone who steered."""
    result: str
    """Once it has ended: the answer in Markdown, or else why there is none."""
    cut: str
    """Why the answer is not whole, if it is not."""
    started_at: Time
    ended_at: Time | None


class Spent(ApiModel):
    """The model usage of one turn."""

    calls: int
    """To models."""
    tokens: int
    cached_tokens: int
    usd: float
    """For the models whose prices are known."""


class WholeTurn(Turn):
    """A turn with its tool calls, its open prompts and its usage."""

    calls: list[Call]
    prompt_ids: list[str]
    """Its prompts that are open."""
    spent: Spent


def require_visible_turn(conn: Connection, scope: AccessScope, turn_id: str) -> records.Turn:
    """Return a turn, or raise a 404 error. A hidden turn looks the same as one that does not exist."""
    if not (turn := visible_sessions.get_turn(conn, scope, turn_id)):
        raise json_error(web.HTTPNotFound, "no_turn", "There is no such turn that you may see.")
    return turn


def account_of_turn(conn: Connection, scope: AccessScope, turn_id: str) -> str:
    """Return the account of a turn's channel, whose wake-ups signal changes to the turn."""
    return sessions.get(conn, require_visible_turn(conn, scope, turn_id).session_id).account


def to_whole_turn(conn: Connection, details: TurnDetails) -> WholeTurn:
    call_ids = {call.id for call in details.calls}
    open_prompts = prompts.open_in(conn, details.turn.session_id)
    return WholeTurn(
        **dict(Turn.model_validate(details.turn)),
        calls=[Call.model_validate(call) for call in details.calls],
        prompt_ids=[prompt.id for prompt in open_prompts if prompt.call_id in call_ids],
        spent=Spent.model_validate(details.spent),
    )


async def list_turns(ctx: ApiContext, session_id: str, query: TimeCursorQuery) -> Page[Turn]:
    """A session's turns, the newest first."""
    await require_visible_session(ctx, session_id)
    scope = ctx.principal.scope
    found = await ctx.db.read(visible_sessions.latest_turns, scope, session_id, query.limit + 1, query.before)
    return make_page([Turn.model_validate(turn) for turn in found], query, lambda last: f"{last.started_at}_{last.id}")


async def get_turn(ctx: ApiContext, turn_id: str, query: WaitQuery) -> WholeTurn:
    """One turn, with its calls and its cost.

    `wait` is for its end, or for a prompt.
    """
    scope = ctx.principal.scope

    def read(conn: Connection) -> WholeTurn:
        turn = require_visible_turn(conn, scope, turn_id)
        return to_whole_turn(conn, visible_sessions.turn_details(conn, scope, turn))

    account = await ctx.db.read(account_of_turn, scope, turn_id)
    return await ctx.poll_until(account, read, lambda turn: turn.ended_at or turn.prompt_ids, query.wait)


OPERATIONS = [
    ApiOperation("GET", "/sessions/{session_id}/turns", list_turns),
    ApiOperation("GET", "/turns/{turn_id}", get_turn),
]
