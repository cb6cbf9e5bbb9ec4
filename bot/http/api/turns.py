"""The API operations that read turns."""

from aiohttp import web
from sqlalchemy import Connection

from bot.http.api.operations import Caller, Operation
from bot.http.api.sessions import visible
from bot.http.api.shapes import ByTime, Call, Page, Patience, Person, Shape, Time, paged
from bot.http.errors import error
from storage import browsing, prompts, records, sessions
from storage.browsing import Account, Sight


class Turn(Shape):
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


# The model usage of one turn.
class Spent(Shape):
    calls: int
    """To models."""
    tokens: int
    cached_tokens: int
    usd: float
    """For the models whose prices are known."""


# A turn with its tool calls, its open prompts and its usage.
class WholeTurn(Turn):
    calls: list[Call]
    prompt_ids: list[str]
    """Its prompts that are open."""
    spent: Spent


def visible_turn(conn: Connection, scope: Sight, turn_id: str) -> records.Turn:
    """Return a turn, or raise a 404 error. A hidden turn looks the same as one that does not exist."""
    if not (turn := browsing.turn(conn, scope, turn_id)):
        raise error(web.HTTPNotFound, "no_turn", "There is no such turn that you may see.")
    return turn


def account_of(conn: Connection, scope: Sight, turn_id: str) -> str:
    """Return the account of a turn's channel, whose wake-ups signal changes to the turn."""
    return sessions.get(conn, visible_turn(conn, scope, turn_id).session_id).account


def whole(conn: Connection, details: Account) -> WholeTurn:
    call_ids = {call.id for call in details.calls}
    open_prompts = prompts.open_in(conn, details.turn.session_id)
    return WholeTurn(
        **dict(Turn.model_validate(details.turn)),
        calls=[Call.model_validate(call) for call in details.calls],
        prompt_ids=[prompt.id for prompt in open_prompts if prompt.call_id in call_ids],
        spent=Spent.model_validate(details.spent),
    )


async def list_turns(ctx: Caller, session_id: str, query: ByTime) -> Page[Turn]:
    """A session's turns, the newest first."""
    await visible(ctx, session_id)
    scope = ctx.viewer.scope
    found = await ctx.db.read(browsing.latest_turns, scope, session_id, query.limit + 1, query.before)
    return paged([Turn.model_validate(turn) for turn in found], query, lambda last: f"{last.started_at}_{last.id}")


async def get_turn(ctx: Caller, turn_id: str, query: Patience) -> WholeTurn:
    """One turn, with its calls and its cost.

    `wait` is for its end, or for a prompt.
    """
    scope = ctx.viewer.scope

    def read(conn: Connection) -> WholeTurn:
        return whole(conn, browsing.account(conn, scope, visible_turn(conn, scope, turn_id)))

    account = await ctx.db.read(account_of, scope, turn_id)
    return await ctx.watch(account, read, lambda turn: turn.ended_at or turn.prompt_ids, query.wait)


OPERATIONS = [
    Operation("GET", "/sessions/{session_id}/turns", list_turns),
    Operation("GET", "/turns/{turn_id}", get_turn),
]
