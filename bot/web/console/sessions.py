"""The console's list of sessions, and the transcript of one session."""

from collections.abc import Sequence
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from agent.context.history import MAX_LOOKBACK_MESSAGES
from bot.web.console.pages import PageError, PageRequest
from storage.queries import messages, outbox, sessions
from storage.records import Turn
from storage.reports import overview, visible_sessions
from storage.reports.visible_sessions import AccessScope, VisibleSession

PAGE_SIZE = 50
TURNS_PER_PAGE = 20
SESSION_NOT_FOUND = "There is no such session that you can see."


async def sessions_page(page: PageRequest) -> web.Response:
    found = await page.db.read(_read_sessions, await page.access_scope(), page.request.query.get("before", ""))
    return await page.render("sessions", sessions=found[:PAGE_SIZE], more=len(found) > PAGE_SIZE)


async def transcript_page(page: PageRequest) -> web.Response:
    session_id = page.request.match_info["id"]
    before = page.request.query.get("before", "")
    values = await page.db.read(_read_transcript, await page.access_scope(session_id), session_id, before)
    if not values:
        raise PageError(SESSION_NOT_FOUND, 404)
    return await page.render("transcript", **values)


def _read_sessions(conn: Connection, scope: AccessScope, before_id: str) -> list[VisibleSession]:
    """Return a page of top-level sessions that are older than the given one, and one more if there is a next page."""
    last = visible_sessions.get_session(conn, scope, before_id)
    before = (last.created_at, last.session.id) if last else None
    return visible_sessions.top_level_sessions(conn, scope, PAGE_SIZE + 1, before)


def _read_transcript(conn: Connection, scope: AccessScope, session_id: str, before_id: str) -> dict[str, Any] | None:
    """Return the values for transcript.html, or None if the session is not visible. `before_id` is a turn's id."""
    listed = visible_sessions.get_session(conn, scope, session_id)
    if not listed:
        return None
    session = listed.session
    last = visible_sessions.get_turn(conn, scope, before_id)
    before = (last.started_at, last.id) if last else None
    turns = visible_sessions.latest_turns(conn, scope, session.id, TURNS_PER_PAGE + 1, before)
    origin_id = session.parent_id or overview.branched_from(conn, session)
    child_ids = [child.id for child in sessions.descendants(conn, session.id) if child.parent_id == session.id]
    return {
        "listed": listed,
        "turns": [visible_sessions.turn_details(conn, scope, turn) for turn in reversed(turns[:TURNS_PER_PAGE])],
        "more": len(turns) > TURNS_PER_PAGE,
        "on_path": messages.turns_on_path(conn, session.leaf_id, MAX_LOOKBACK_MESSAGES),
        "draft": _read_draft(conn, scope, turns),
        "origin": visible_sessions.get_session(conn, scope, origin_id) if origin_id else None,
        "children": visible_sessions.sessions_by_id(conn, scope, child_ids, PAGE_SIZE),
    }


def _read_draft(conn: Connection, scope: AccessScope, turns: Sequence[Turn]) -> str:
    """Return what the model is writing in the running turn, if there is one and the person may read it."""
    running = next((turn for turn in turns if turn.ended_at is None), None)
    if not (running and visible_sessions.may_read_turn(conn, scope, running.id)):
        return ""
    reply = outbox.get(conn, running.reply)
    return reply.content.text.removeprefix(running.reply_text) if reply and reply.draft else ""
