"""The console's links that download a session's export."""

import asyncio
from functools import partial
from pathlib import Path

from aiohttp import web
from sqlalchemy import Connection

from bot.features.exports.export import SERVER_LIMITS, ExportFormat, NothingToExportError, render_export
from bot.features.exports.loader import load_transcript
from bot.features.exports.redaction import redact_transcript
from bot.features.exports.transcript import SessionTranscript
from bot.web.console.layout import PageSection
from bot.web.console.pages import ConsolePage, PageError, PageRequest
from bot.web.console.sessions import SESSION_NOT_FOUND
from bot.web.registry import WebRegistry
from storage.records import Turn
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope


def add_to_console(registry: WebRegistry) -> None:
    """Add the download route, and the links to it on a session's page."""
    registry.add_templates(Path(__file__).with_name("templates"))
    registry.add_section(PageSection(slot="session.actions", template="export_links.html"))
    registry.add_page(ConsolePage(path="/sessions/{id}/{format}", handler=_download_export))


async def _download_export(page: PageRequest) -> web.Response:
    session_id = page.request.match_info["id"]
    format_name = page.request.match_info["format"]
    if format_name not in tuple(ExportFormat):
        raise PageError(SESSION_NOT_FOUND, 404)
    transcript = await page.db.read(_read_visible_transcript, await page.access_scope(session_id), session_id)
    try:
        file = await asyncio.to_thread(render_export, transcript, ExportFormat(format_name))
    except NothingToExportError as error:
        raise PageError(str(error), 404) from None
    headers = {"Content-Disposition": f'attachment; filename="{file.name}"', "Cache-Control": "no-store"}
    return web.Response(body=file.data, content_type=file.media_type, headers=headers)


def _read_visible_transcript(conn: Connection, scope: AccessScope, session_id: str) -> SessionTranscript:
    listed = visible_sessions.get_session(conn, scope, session_id)
    if not listed:
        raise PageError(SESSION_NOT_FOUND, 404)

    def may_see(turn: Turn) -> bool:
        # Redaction also asks about a turn in the name of a subagent's requester, who may be someone else.
        if turn.requester.id in scope.identities:
            return visible_sessions.may_read_turn(conn, scope, turn.id)
        return bool(visible_sessions.fully_readable(conn, scope, [turn.session_id]))

    transcript = load_transcript(conn, listed.session, SERVER_LIMITS)
    return redact_transcript(transcript, may_see, may_see, partial(scope.may_see, conn))
