"""The list of sessions, and one session's transcript."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from agent.context.history import FURTHEST_BACK
from bot.console.pages import Refusal, Visitor
from bot.exports.exporting import IN_SERVER, Format, NothingToExport, written
from bot.exports.loading import load
from bot.exports.records import Transcript
from bot.exports.withholding import restricted
from storage import browsing, messages, outbox, overview, sessions
from storage.browsing import Listed, Sight
from storage.records import Turn
from storage.tables import sessions as table

PAGE = 50
TURNS = 20
_UNSEEN = "There is no such session that you can see."


async def listing(visitor: Visitor) -> web.Response:
    def read(conn: Connection, sight: Sight) -> list[Listed]:
        last = browsing.session(conn, sight, visitor.request.query.get("before", ""))
        before = (last.created_at, last.session.id) if last else None
        return browsing.page(conn, sight, PAGE + 1, before, table.c.descends_from.is_(None))

    found = await visitor.app.db.read(read, await visitor.sight())
    return await visitor.show("sessions", found=found[:PAGE], more=len(found) > PAGE)


async def transcript(visitor: Visitor) -> web.Response:
    asked = (visitor.request.match_info["id"], visitor.request.query.get("before", ""))
    if not (values := await visitor.app.db.read(_transcript, await visitor.sight(asked[0]), *asked)):
        raise Refusal(_UNSEEN, 404)
    return await visitor.show("transcript", **values)


async def export(visitor: Visitor) -> web.Response:
    asked = visitor.request.match_info
    sight = await visitor.sight(asked["id"])

    def read(conn: Connection) -> Transcript:
        if not (listed := browsing.session(conn, sight, asked["id"])) or asked["format"] not in tuple(Format):
            raise Refusal(_UNSEEN, 404)

        def may_see(turn: Turn) -> bool:
            """The export also asks about a turn in the name of a subagent's requester, who may be someone else."""
            own = turn.requester.id in sight.identities
            return (
                browsing.may_read(conn, sight, turn.id)
                if own
                else bool(browsing.wholly_seen(conn, sight, [turn.session_id]))
            )

        return restricted(load(conn, listed.session, IN_SERVER), may_see, may_see, partial(sight.may_see, conn))

    try:
        made = await asyncio.to_thread(written, await visitor.app.db.read(read), Format(asked["format"]))
    except NothingToExport as cause:
        raise Refusal(str(cause), 404) from None
    saved_as = {"Content-Disposition": f'attachment; filename="{made.name}"', "Cache-Control": "no-store"}
    return web.Response(body=made.data, content_type=made.media_type, headers=saved_as)


def _transcript(conn: Connection, sight: Sight, session_id: str, before: str) -> dict[str, Any] | None:
    if not (listed := browsing.session(conn, sight, session_id)):
        return None
    session, last = listed.session, browsing.turn(conn, sight, before)
    turns = browsing.latest_turns(conn, sight, session.id, TURNS + 1, (last.started_at, last.id) if last else None)
    accounts = [browsing.account(conn, sight, each) for each in reversed(turns[:TURNS])]
    running = next((each for each in turns if each.ended_at is None), None)
    draft = outbox.get(conn, running.reply) if running and browsing.may_read(conn, sight, running.id) else None

    origin = session.parent_id or overview.branched_from(conn, session)
    children = [each.id for each in sessions.descendants(conn, session.id) if each.parent_id == session.id]
    return {
        "listed": listed,
        "accounts": accounts,
        "more": len(turns) > TURNS,
        "on_path": messages.turns_on_path(conn, session.leaf_id, FURTHEST_BACK),
        "draft": draft.content.text.removeprefix(running.reply_text) if running and draft and draft.draft else "",
        "origin": browsing.session(conn, sight, origin) if origin else None,
        "children": browsing.page(conn, sight, PAGE, None, table.c.id.in_(children)),
    }
