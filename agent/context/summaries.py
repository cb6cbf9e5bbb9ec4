"""Summarises the old part of a history, and stores that on its last message."""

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
MOST_ROUNDS = 12


@dataclass(frozen=True)
class Summaries:
    db: Database
    tasks: Tasks
    hooks: Hooks

    async def summarise(self, history: History, count: int, most: int) -> History:
        """In several rounds where the model that writes it has a smaller window. What fails stays as it was."""
        request, most_room = request_in(history.entries), self.tasks.room
        for _ in range(MOST_ROUNDS):
            room = most_room - sizes.of_text(history.summary)
            if not (lines := _transcript(history.entries[:count], room)):
                break
            done, rest = history.entries[: len(lines)], history.entries[len(lines) :]
            earlier = wording.paragraphs(history.summary, wording.LEFT_OUT if history.gap else "")
            try:
                summary = await self.tasks.summary(earlier, "\n\n".join(lines), most)
            except Overflow:  # As with a fallback that has a smaller window.
                most_room = min(most_room, sum(map(sizes.of_text, (earlier, *lines)))) // 2
                continue
            except ModelError as error:
                log.warning("a summary failed", session=self.tasks.tab.payer.session_id, cause=str(error))
                break
            if request and len(lines) == count and not request_in(rest):
                # The turn is still at work on it.
                summary += (
                    f"\n\nThe latest request, as it was put:\n{cap(wording.as_heard(request.message), most // 4)}"
                )
            summary = await self.hooks.revised(Compaction(self.tasks.tab.payer.session_id, summary)) or summary
            origin = origin_of([*done, *([request] if request else [])], history.summary_origin)
            after = replace(history, entries=rest, summary=summary, summary_origin=origin, gap=False)
            if not await self.db.write(_store, self.tasks.tab.payer.session_id, done[-1].message.id, after):
                break
            history, count = after, count - len(lines)
        return history


def _transcript(entries: Sequence[Entry], room: int) -> list[str]:
    """As many entries as fit, and at least one."""
    lines: list[str] = []
    for entry in entries:
        line = _line(entry)
        if sizes.of_text(line) > room and lines:
            break
        lines.append(line if sizes.of_text(line) <= room else cap(line, max(room // 4, 200)))
        room -= sizes.of_text(lines[-1])
    return lines


def _line(entry: Entry) -> str:
    if entry.message.role is not Role.ASSISTANT:
        return wording.as_heard(entry.message)
    calls = (
        f"[Call of {call.tool} with {call.arguments}: {call.state}. Its result, {result_id(call)}:]\n{call.result}"
        for call in shortened(entry, RESULT_CHARS).calls
    )
    return "\n".join([f"Assistant: {entry.message.text}", *calls])


def _store(conn: Connection, session_id: str, message_id: int, history: History) -> bool:
    """Not if something has been deleted from the session meanwhile, for its words may be in the summary."""
    if sessions.lock(conn, session_id).deletions != history.deletions:
        return False
    messages.summarise(conn, message_id, history.summary, history.summary_origin)
    return True
