"""Loads a session's transcript, from its newest message backwards, until all is loaded or a limit is reached."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import TypeVar

from sqlalchemy import Connection

from agent.llm.base import HistoryEntry
from bot.features.exports import store
from bot.features.exports.transcript import ExportLimits, SessionTranscript, TurnTranscript
from storage.queries import audit, calls, messages, sessions
from storage.records import MessageRole, Session

T = TypeVar("T")

PAGE_SIZE = 20
CUT_SHORT = "The session is too long for this export, which has its newest part. `threadhand export` gives all of it."


def load_transcript(conn: Connection, session: Session, limits: ExportLimits) -> SessionTranscript:
    """Load a session's active branch, the earlier attempts at its requests, and its children."""
    branch_loader = _TurnLoader(conn, limits)
    extras_loader = _TurnLoader(conn, limits)
    turns = extras_loader.with_tries(session, branch_loader.turns(session.leaf_id))
    children = extras_loader.children(session, turns)
    cut_short = branch_loader.cut_short or extras_loader.cut_short
    return SessionTranscript(session, turns, children, notes=(CUT_SHORT,) if cut_short else ())


class _TurnLoader:
    """Loads turns until it has used up its limits. `cut_short` then says that something was left out."""

    def __init__(self, conn: Connection, limits: ExportLimits) -> None:
        self.cut_short = False
        self._conn = conn
        self._messages_left = limits.messages
        self._chars_left = limits.chars
        self._tries_left = limits.tries

    def turns(self, leaf_id: int | None, *, after: int = 0, only_last: bool = False) -> tuple[TurnTranscript, ...]:
        """Return the turns on the path to a leaf, oldest first."""
        backwards = takewhile(lambda entry: entry.message.id > after, self._backwards(leaf_id))
        found: list[tuple[HistoryEntry, ...]] = []
        for _, entries in groupby(backwards, lambda entry: entry.message.turn_id):
            found.append(tuple(entries)[::-1])
            if only_last:
                break
        return tuple(record for page in _pages(found[::-1]) for record in self._records(page))

    def with_tries(self, session: Session, turns: Sequence[TurnTranscript]) -> tuple[TurnTranscript, ...]:
        """Add each turn's earlier attempts, starting with the newest turn."""
        found = []
        for page in _pages(turns[::-1]):
            loaded = [entry.message for record in page for entry in record.entries]
            requests = [message for message in loaded if message.role in (MessageRole.REQUEST, MessageRole.STEER)]
            tries = store.earlier_tries(self._conn, requests, session.thread)
            found += [replace(record, earlier=self._earlier(tries.get(record.turn.id, ()))) for record in page]
        return tuple(found[::-1])

    def children(self, session: Session, turns: Sequence[TurnTranscript]) -> tuple[SessionTranscript, ...]:
        """Load the session's workflow steps, and the subagents that these turns started, even before a fork."""
        starts = {
            (record.turn.session_id, name): call
            for record in turns
            for entry in record.entries
            for call in entry.calls
            if call.tool in ("spawn", "fork")
            for name in call.facts.names
        }
        found = []
        for parent_id in dict.fromkeys([*(parent_id for parent_id, _ in starts), session.id]):
            for child in sessions.descendants(self._conn, parent_id):
                call = starts.get((parent_id, child.name))
                is_step = not child.name and parent_id == session.id
                if child.parent_id == parent_id and (call or is_step) and self._has_room():
                    first = messages.first_request(self._conn, child.id)
                    own = self.turns(child.leaf_id, after=first.id - 1) if first else ()
                    found.append(SessionTranscript(child, own, self.children(child, own), call.id if call else None))
        return tuple(found)

    def _earlier(self, last_ids: Collection[int]) -> tuple[TurnTranscript, ...]:
        found: list[TurnTranscript] = []
        for last_id in last_ids:
            self._tries_left -= 1
            if self._tries_left < 0:
                self.cut_short = True
                break
            found += self.turns(last_id, only_last=True)
        return tuple(found[::-1])

    def _backwards(self, leaf_id: int | None) -> Iterator[HistoryEntry]:
        while leaf_id and self._has_room():
            page = messages.path(self._conn, leaf_id, PAGE_SIZE)
            page_calls = calls.of_messages(self._conn, [message.id for message in page])
            for message in reversed(page):
                if not self._has_room():
                    return
                entry = HistoryEntry(message, tuple(call for call in page_calls if call.message_id == message.id))
                self._messages_left -= 1
                self._chars_left -= _size(entry)
                yield entry
            leaf_id = page[0].parent_id if page else None

    def _has_room(self) -> bool:
        """Return whether the limits allow more.

        Call this only when there is more to load, since False sets `cut_short`.
        """
        room = self._messages_left > 0 and self._chars_left > 0
        self.cut_short |= not room
        return room

    def _records(self, page: Sequence[tuple[HistoryEntry, ...]]) -> Iterator[TurnTranscript]:
        conn = self._conn
        turn_ids = [entries[0].message.turn_id for entries in page]
        turns = store.turns_by_id(conn, turn_ids)
        scores = store.scores_of(conn, turn_ids)
        usage = store.usage_of(conn, turn_ids)
        events = audit.of_calls(conn, [call.id for entries in page for entry in entries for call in entry.calls])
        closed = {event.call_id: event.detail for event in events if event.closes_prompt}
        for turn_id, entries in zip(turn_ids, page, strict=True):
            decisions = {call.id: closed[call.id] for entry in entries for call in entry.calls if call.id in closed}
            yield TurnTranscript(
                turn=turns[turn_id],
                entries=entries,
                usage=tuple(usage[turn_id]),
                score=scores[turn_id],
                decisions=decisions,
            )


def _size(entry: HistoryEntry) -> int:
    message = entry.message
    texts = [message.text, message.summary, *(file.excerpt for file in message.files)]
    return sum(map(len, texts)) + sum(len(call.arguments) + len(call.result) for call in entry.calls)


def _pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + 200] for start in range(0, len(items), 200))
