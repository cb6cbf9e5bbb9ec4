"""Summarises the old part of a history, and stores the summary on the last message that it covers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from agent import wording
from agent.context import sizes
from agent.context.history import History, origin_of, request_in
from agent.context.shortening import shortened
from agent.hooks.contract import Compaction
from agent.hooks.running import Hooks
from agent.models.contract import Entry, ModelError, Overflow
from agent.tasks import Tasks
from agent.tools.running import cap, result_id
from storage import messages, sessions
from storage.database import Database
from storage.records import Role

log = structlog.get_logger()

RESULT_CHARS = 2000
"""How much of each tool result the summarising model reads."""
MOST_ROUNDS = 12


@dataclass(frozen=True)
class Summaries:
    """Has the utility model replace a history's oldest entries with a summary, which `Compaction` hooks may edit."""

    db: Database
    utility_model: Tasks
    hooks: Hooks

    async def summarise(self, history: History, count: int, max_bytes: int) -> History:
        """Summarise the first `count` entries, and return the history that remains.

        If they do not fit the utility model's window, this takes several rounds. Entries whose round fails are kept.
        """
        session_id = self.utility_model.tab.payer.session_id
        request = request_in(history.entries)
        max_text_bytes = self.utility_model.room
        for _ in range(MOST_ROUNDS):
            lines = _transcript(history.entries[:count], max_text_bytes - sizes.of_text(history.summary))
            if not lines:
                break
            covered, rest = history.entries[: len(lines)], history.entries[len(lines) :]
            earlier = wording.paragraphs(history.summary, wording.LEFT_OUT if history.gap else "")
            try:
                summary = await self.utility_model.summary(earlier, "\n\n".join(lines), max_bytes)
            except Overflow:  # For example, a fallback model has a smaller window.
                max_text_bytes = min(max_text_bytes, sum(map(sizes.of_text, (earlier, *lines)))) // 2
                continue
            except ModelError as error:
                log.warning("a summary failed", session=session_id, cause=str(error))
                break

            if request and len(lines) == count and not request_in(rest):
                # The summary has swallowed the request that the turn is still working on, so quote that request.
                quoted = cap(wording.as_heard(request.message), max_bytes // 4)
                summary += f"\n\nThe latest request, as it was put:\n{quoted}"
            summary = await self.hooks.revised(Compaction(session_id, summary)) or summary
            origin = origin_of([*covered, request] if request else covered, history.summary_origin)
            summarised = replace(history, entries=rest, summary=summary, summary_origin=origin, gap=False)
            if not await self.db.write(_store, session_id, covered[-1].message.id, summarised):
                break
            history = summarised
            count -= len(lines)
        return history


def _transcript(entries: Sequence[Entry], room: int) -> list[str]:
    """Render as many of the first entries as fit into the room, and at least one."""
    lines: list[str] = []
    for entry in entries:
        line = _render_entry(entry)
        if sizes.of_text(line) > room and lines:
            break
        lines.append(line if sizes.of_text(line) <= room else cap(line, max(room // 4, 200)))
        room -= sizes.of_text(lines[-1])
    return lines


def _render_entry(entry: Entry) -> str:
    if entry.message.role is not Role.ASSISTANT:
        return wording.as_heard(entry.message)
    calls = (
        f"[Call of {call.tool} with {call.arguments}: {call.state}. Its result, {result_id(call)}:]\n{call.result}"
        for call in shortened(entry, RESULT_CHARS).calls
    )
    return "\n".join([f"Assistant: {entry.message.text}", *calls])


def _store(conn: Connection, session_id: str, message_id: int, history: History) -> bool:
    """Store the summary, unless something was deleted from the session meanwhile, which the summary may repeat."""
    if sessions.lock(conn, session_id).deletions != history.deletions:
        return False
    messages.summarise(conn, message_id, history.summary, history.summary_origin)
    return True
