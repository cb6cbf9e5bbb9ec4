"""The console's list of sessions, and the transcript of one session."""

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
_NOT_FOUND = "There is no such session that you can see."


async def listing(page: Visitor) -> web.Response:
    def read(conn: Connection, scope: Sight) -> list[Listed]:
        last = browsing.session(conn, scope, page.request.query.get("before", ""))
        before = (last.created_at, last.session.id) if last else None
        return browsing.page(conn, scope, PAGE + 1, before, table.c.descends_from.is_(None))

    found = await page.db.read(read, await page.sight())
    return await page.show("sessions", found=found[:PAGE], more=len(found) > PAGE)


async def transcript(page: Visitor) -> web.Response:
    session_id = page.request.match_info["id"]
    before = page.request.query.get("before", "")
    values = await page.db.read(_read_transcript, await page.sight(session_id), session_id, before)
    if not values:
        raise Refusal(_NOT_FOUND, 404)
    return await page.show("transcript", **values)


async def export(page: Visitor) -> web.Response:
    asked = page.request.match_info
    scope = await page.sight(asked["id"])

    def read(conn: Connection) -> Transcript:
        if not (listed := browsing.session(conn, scope, asked["id"])) or asked["format"] not in tuple(Format):
            raise Refusal(_NOT_FOUND, 404)

        def may_see(turn: Turn) -> bool:
            """The export also asks about a turn in the name of a subagent's requester, who may be someone else."""
            own = turn.requester.id in scope.identities
            return (
                browsing.may_read(conn, scope, turn.id)
                if own
                else bool(browsing.wholly_seen(conn, scope, [turn.session_id]))
            )

        return restricted(load(conn, listed.session, IN_SERVER), may_see, may_see, partial(scope.may_see, conn))

    try:
        made = await asyncio.to_thread(written, await page.db.read(read), Format(asked["format"]))
    except NothingToExport as cause:
        raise Refusal(str(cause), 404) from None
    saved_as = {"Content-Disposition": f'attachment; filename="{made.name}"', "Cache-Control": "no-store"}
    return web.Response(body=made.data, content_type=made.media_type, headers=saved_as)


def _read_transcript(conn: Connection, scope: Sight, session_id: str, before: str) -> dict[str, Any] | None:
    """Return the values for transcript.html, or None if the session is not visible. `before` is a turn's id."""
    listed = browsing.session(conn, scope, session_id)
    if not listed:
        return None
    session = listed.session
    last = browsing.turn(conn, scope, before)
    turns = browsing.latest_turns(conn, scope, session.id, TURNS + 1, (last.started_at, last.id) if last else None)
    accounts = [browsing.account(conn, scope, turn) for turn in reversed(turns[:TURNS])]
    running = next((turn for turn in turns if turn.ended_at is None), None)
    draft = outbox.get(conn, running.reply) if running and browsing.may_read(conn, scope, running.id) else None

    origin = session.parent_id or overview.branched_from(conn, session)
    children = [child.id for child in sessions.descendants(conn, session.id) if child.parent_id == session.id]
    return {
        "listed": listed,
        "accounts": accounts,
        "more": len(turns) > TURNS,
        "on_path": messages.turns_on_path(conn, session.leaf_id, FURTHEST_BACK),
        "draft": draft.content.text.removeprefix(running.reply_text) if running and draft and draft.draft else "",
        "origin": browsing.session(conn, scope, origin) if origin else None,
        "children": browsing.page(conn, scope, PAGE, None, table.c.id.in_(children)),
    }
