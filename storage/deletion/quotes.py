"""Removes quoted chat messages from tool results, in which each quoted message takes one line."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage.deletion.changes import ThreadCleanupQueue
from storage.deletion.markers import REMOVED
from storage.deletion.text_matcher import TextMatcher
from storage.queries import copies, sessions
from storage.queries.copies import StoredCopy
from storage.records import PromptState
from storage.schema.tables import calls, inputs, messages, prompts

LineTest = Callable[[str], bool]

LINK_SECONDS = 120
"""A linked thread is read, and its message is created, up to this long before its copies are recorded."""
_UNRECORDED_MARK = ': "'
"""What precedes a message's text in the results from before copies, and so their marks, were recorded."""


def without_lines(text: str, should_remove: LineTest) -> str:
    """Return the text with a placeholder for each line that the test selects."""
    return "\n".join(REMOVED if should_remove(line) else line for line in text.split("\n"))


def contains_any(marks: Collection[str]) -> LineTest:
    """Return a test for the lines that contain any of these marks."""
    return lambda line: any(mark in line for mark in marks)


@dataclass(frozen=True)
class QuoteCleaner:
    """Removes the recorded copies of a message from the tool results that hold them, and queues their threads."""

    conn: Connection
    exposures: ThreadCleanupQueue

    def remove(self, found: Collection[StoredCopy], kept: str = "") -> None:
        """Remove these copies. `kept` is the new text of an edited message."""
        for stored in found:
            if stored.copy.mark:
                self.remove_lines(stored, contains_any([stored.copy.mark]), kept)
            elif stored.call_id:
                self._remove_reply(stored, stored.call_id, kept)
        copies.remove(self.conn, found)

    def _remove_reply(self, stored: StoredCopy, call_id: int, kept: str) -> None:
        """Handle a message that was the reason for denying a call, or the answer to a running call's question."""
        arguments = self.conn.scalar(sa.select(calls.c.arguments).where(calls.c.id == call_id))
        asked = self.conn.execute(prompts.select().where(prompts.c.call_id == call_id)).all()
        matcher = TextMatcher.of(*(prompt.answer for prompt in asked)).excluding(kept)
        if any(prompt.state is PromptState.ANSWERED for prompt in asked):
            self._expose(stored, matcher).add(call_id)
        else:  # A denial's reason never reached a tool, and the arguments were written before it.
            self._expose(stored, matcher.without_plain_words.excluding(arguments or ""))

    def remove_lines(self, stored: StoredCopy, should_remove: LineTest, kept: str = "") -> None:
        """Remove lines from the result or the messages that hold a copy, and queue their thread for cleaning."""
        removed: list[str] = []
        for table, name, which in _holders(stored):
            for key, text in self.conn.execute(sa.select(table.c.id, table.c[name]).where(which)).all():
                if lines := list(filter(should_remove, (text or "").split("\n"))):
                    removed += lines
                    self.conn.execute(
                        table.update().where(table.c.id == key).values({name: without_lines(text, should_remove)})
                    )
        if removed:
            self._expose(
                stored, TextMatcher.of(*_quoted_words(removed, stored.copy.mark)).without_plain_words.excluding(kept)
            )

    def _expose(self, stored: StoredCopy, matcher: TextMatcher) -> set[int]:
        """Queue the thread that holds a copy. Return its set of calls that are to be removed whole."""
        # Start at the answer that made the call, so that the call itself is cleaned too.
        made_at = self.conn.scalar(sa.select(messages.c.created_at).join(calls).where(calls.c.id == stored.call_id))
        thread = sessions.get(self.conn, stored.session_id).thread
        return self.exposures.add(thread, made_at or stored.at - LINK_SECONDS, matcher).calls


def _holders(stored: StoredCopy) -> Iterator[tuple[Table, str, ColumnElement[bool]]]:
    """Yield the table, the column and the condition for each place in which a copy's text may be stored."""
    if stored.call_id:
        yield from ((calls, name, calls.c.id == stored.call_id) for name in ("result", "whole_result"))
        return
    for table in (messages, inputs):
        from_tool = sa.type_coerce(table.c.author, sa.Text).contains('"tool:"')
        yield table, "text", (table.c.session_id == stored.session_id) & from_tool


def _quoted_words(lines: Iterable[str], mark: str) -> Iterator[str]:
    """Yield the message's own text from each line, without the time, the link and the name that precede it."""
    return (line.partition(mark or _UNRECORDED_MARK)[2] or line for line in lines)
