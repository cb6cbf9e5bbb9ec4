"""Summarises the old part of a history, and stores the summary on the last message that it covers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from agent.context import sizes
from agent.context.history import SessionHistory, last_request, origin_of
from agent.context.truncation import shorten_entry
from agent.context.utility_model import UtilityModel
from agent.hooks.base import Compaction
from agent.hooks.executor import HookExecutor
from agent.llm.base import ContextOverflowError, HistoryEntry, ModelError
from agent.tools.execution import result_id, truncate_middle
from agent.util import model_texts
from agent.util.formatting import paragraphs
from storage.engine.database import Database
from storage.queries import messages, sessions
from storage.records import MessageRole

log = structlog.get_logger()

RESULT_CHARS = 2000
"""How much of each tool result the summarising model reads."""
MAX_ROUNDS = 12


@dataclass(frozen=True)
class HistorySummariser:
    """Has the utility model replace a history's oldest entries with a summary, which `Compaction` hooks may edit."""

    db: Database
    utility_model: UtilityModel
    hooks: HookExecutor

    async def summarise(self, history: SessionHistory, count: int, max_bytes: int) -> SessionHistory:
        """Summarise the first `count` entries, and return the history that remains.

        If they do not fit the utility model's window, this takes several rounds. Entries whose round fails are kept.
        """
        session_id = self.utility_model.usage_tracker.payer.session_id
        request = last_request(history.entries)
        max_text_bytes = self.utility_model.max_text_bytes
        for _ in range(MAX_ROUNDS):
            lines = _transcript(history.entries[:count], max_text_bytes - sizes.text_size(history.summary))
            if not lines:
                break
            covered, rest = history.entries[: len(lines)], history.entries[len(lines) :]
            earlier = paragraphs(history.summary, model_texts.LEFT_OUT if history.gap else "")
            try:
                summary = await self.utility_model.summary(earlier, "\n\n".join(lines), max_bytes)
            except ContextOverflowError:  # For example, a fallback model has a smaller window.
                max_text_bytes = min(max_text_bytes, sum(map(sizes.text_size, (earlier, *lines)))) // 2
                continue
            except ModelError as error:
                log.warning("a summary failed", session=session_id, cause=str(error))
                break

            if request and len(lines) == count and not last_request(rest):
                # The summary has swallowed the request that the turn is still working on, so quote that request.
                quoted = truncate_middle(model_texts.render_message(request.message), max_bytes // 4)
                summary += f"\n\nThe latest request, as it was put:\n{quoted}"
            summary = await self.hooks.revise_text(Compaction(session_id, summary)) or summary
            origin = origin_of([*covered, request] if request else covered, history.summary_origin)
            summarised = replace(history, entries=rest, summary=summary, summary_origin=origin, gap=False)
            if not await self.db.write(_store, session_id, covered[-1].message.id, summarised):
                break
            history = summarised
            count -= len(lines)
        return history


def _transcript(entries: Sequence[HistoryEntry], room: int) -> list[str]:
    """Render as many of the first entries as fit into the room, and at least one."""
    lines: list[str] = []
    for entry in entries:
        line = _render_entry(entry)
        if sizes.text_size(line) > room and lines:
            break
        lines.append(line if sizes.text_size(line) <= room else truncate_middle(line, max(room // 4, 200)))
        room -= sizes.text_size(lines[-1])
    return lines


def _render_entry(entry: HistoryEntry) -> str:
    if entry.message.role is not MessageRole.ASSISTANT:
        return model_texts.render_message(entry.message)
    calls = (
        f"[Call of {call.tool} with {call.arguments}: {call.state}. Its result, {result_id(call)}:]\n{call.result}"
        for call in shorten_entry(entry, RESULT_CHARS).calls
    )
    return "\n".join([f"Assistant: {entry.message.text}", *calls])


def _store(conn: Connection, session_id: str, message_id: int, history: SessionHistory) -> bool:
    """Store the summary, unless something was deleted from the session meanwhile, which the summary may repeat."""
    if sessions.lock(conn, session_id).deletions != history.deletions:
        return False
    messages.set_summary(conn, message_id, history.summary, history.summary_origin)
    return True
