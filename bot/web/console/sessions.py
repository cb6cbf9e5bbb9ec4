"""The console's list of sessions, and the transcript of one session."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from agent.context.history import MAX_LOOKBACK_MESSAGES
from bot.features.exports.export import SERVER_LIMITS, ExportFormat, NothingToExportError, render_export
from bot.features.exports.loader import load_transcript
from bot.features.exports.redaction import redact_transcript
from bot.features.exports.transcript import SessionTranscript
from bot.web.console.pages import PageError, PageRequest
from storage.queries import messages, outbox, sessions
from storage.records import Turn
from storage.reports import overview, visible_sessions
from storage.reports.visible_sessions import AccessScope, VisibleSession
from storage.schema.tables import sessions as table

PAGE_SIZE = 50
TURNS_PER_PAGE = 20
_NOT_FOUND = "There is no such session that you can see."


async def sessions_page(page: PageRequest) -> web.Response:
    def read(conn: Connection, scope: AccessScope) -> list[VisibleSession]:
        last = visible_sessions.get_session(conn, scope, page.request.query.get("before", ""))
        before = (last.created_at, last.session.id) if last else None
        return visible_sessions.list_sessions(conn, scope, PAGE_SIZE + 1, before, table.c.descends_from.is_(None))

    found = await page.db.read(read, await page.access_scope())
    return await page.render("sessions", found=found[:PAGE_SIZE], more=len(found) > PAGE_SIZE)


async def transcript_page(page: PageRequest) -> web.Response:
    session_id = page.request.match_info["id"]
    before = page.request.query.get("before", "")
    values = await page.db.read(_read_transcript, await page.access_scope(session_id), session_id, before)
    if not values:
        raise PageError(_NOT_FOUND, 404)
    return await page.render("transcript", **values)


async def export_session(page: PageRequest) -> web.Response:
    asked = page.request.match_info
    scope = await page.access_scope(asked["id"])

    def read(conn: Connection) -> SessionTranscript:
        if not (listed := visible_sessions.get_session(conn, scope, asked["id"])) or asked["format"] not in tuple(
            ExportFormat
        ):
            raise PageError(_NOT_FOUND, 404)

        def may_see(turn: Turn) -> bool:
            """The export also asks about a turn in the name of a subagent's requester, who may be someone else."""
            own = turn.requester.id in scope.identities
            return (
                visible_sessions.may_read_turn(conn, scope, turn.id)
                if own
                else bool(visible_sessions.fully_readable(conn, scope, [turn.session_id]))
            )

        return redact_transcript(
            load_transcript(conn, listed.session, SERVER_LIMITS), may_see, may_see, partial(scope.may_see, conn)
        )

    try:
        made = await asyncio.to_thread(render_export, await page.db.read(read), ExportFormat(asked["format"]))
    except NothingToExportError as cause:
        raise PageError(str(cause), 404) from None
    saved_as = {"Content-Disposition": f'attachment; filename="{made.name}"', "Cache-Control": "no-store"}
    return web.Response(body=made.data, content_type=made.media_type, headers=saved_as)


def _read_transcript(conn: Connection, scope: AccessScope, session_id: str, before: str) -> dict[str, Any] | None:
    """Return the values for transcript.html, or None if the session is not visible. `before` is a turn's id."""
    listed = visible_sessions.get_session(conn, scope, session_id)
    if not listed:
        return None
    session = listed.session
    last = visible_sessions.get_turn(conn, scope, before)
    turns = visible_sessions.latest_turns(
        conn, scope, session.id, TURNS_PER_PAGE + 1, (last.started_at, last.id) if last else None
    )
    accounts = [visible_sessions.turn_details(conn, scope, turn) for turn in reversed(turns[:TURNS_PER_PAGE])]
    running = next((turn for turn in turns if turn.ended_at is None), None)
    draft = (
        outbox.get(conn, running.reply) if running and visible_sessions.may_read_turn(conn, scope, running.id) else None
    )

    origin = session.parent_id or overview.branched_from(conn, session)
    children = [child.id for child in sessions.descendants(conn, session.id) if child.parent_id == session.id]
    return {
        "listed": listed,
        "accounts": accounts,
        "more": len(turns) > TURNS_PER_PAGE,
        "on_path": messages.turns_on_path(conn, session.leaf_id, MAX_LOOKBACK_MESSAGES),
        "draft": draft.content.text.removeprefix(running.reply_text) if running and draft and draft.draft else "",
        "origin": visible_sessions.get_session(conn, scope, origin) if origin else None,
        "children": visible_sessions.list_sessions(conn, scope, PAGE_SIZE, None, table.c.id.in_(children)),
    }
