"""Takes quoted messages out of tools' results, in which each quoted message has one line."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage import copies, sessions
from storage.copies import StoredCopy
from storage.deletion.changes import Exposures
from storage.deletion.markers import REMOVED
from storage.deletion.telltales import Telltales
from storage.records import PromptState
from storage.tables import calls, inputs, messages, prompts

LineTest = Callable[[str], bool]

LINK_SECONDS = 120
"""A linked thread is read, and its message made, up to this long before its copies are recorded."""


def without_lines(text: str, goes: LineTest) -> str:
    return "\n".join(REMOVED if goes(line) else line for line in text.split("\n"))


def marked(marks: Collection[str]) -> LineTest:
    return lambda line: any(mark in line for mark in marks)


@dataclass(frozen=True)
class Quotes:
    conn: Connection
    exposures: Exposures

    def remove(self, found: Collection[StoredCopy], kept: str = "") -> None:
        """Remove these copies. `kept` is what an edited message says now."""
        for each in found:
            if each.copy.mark:
                self.remove_lines(each, marked([each.copy.mark]), kept)
            elif each.call_id:
                self._remove_reply(each, each.call_id, kept)
        copies.remove(self.conn, found)

    def _remove_reply(self, stored: StoredCopy, call_id: int, kept: str) -> None:
        """The message was the reason for denying a call, or the answer to a running call's question."""
        arguments = self.conn.scalar(sa.select(calls.c.arguments).where(calls.c.id == call_id))
        asked = self.conn.execute(prompts.select().where(prompts.c.call_id == call_id)).all()
        telltales = Telltales.of(*(each.answer for each in asked)).without(kept)
        if any(each.state is PromptState.ANSWERED for each in asked):
            self._expose(stored, telltales).add(call_id)
        else:  # No tool has had the reason, and the arguments came before it.
            self._expose(stored, telltales.quotes.without(arguments or ""))

    def remove_lines(self, stored: StoredCopy, goes: LineTest, kept: str = "") -> None:
        """Take lines out of the result or the messages that hold a copy, and have their thread cleaned."""
        removed: list[str] = []
        for table, name, which in _holders(stored):
            for key, text in self.conn.execute(sa.select(table.c.id, table.c[name]).where(which)).all():
                if lines := list(filter(goes, (text or "").split("\n"))):
                    removed += lines
                    self.conn.execute(table.update().where(table.c.id == key).values({name: without_lines(text, goes)}))
        if removed:
            self._expose(stored, Telltales.of(*_quoted_words(removed)).quotes.without(kept))

    def _expose(self, stored: StoredCopy, telltales: Telltales) -> set[int]:
        """Gives the thread's set of calls that are to be removed whole."""
        # From the answer that made the call on, so that the call itself is looked at too.
        made_at = self.conn.scalar(sa.select(messages.c.created_at).join(calls).where(calls.c.id == stored.call_id))
        thread = sessions.get(self.conn, stored.session_id).thread
        return self.exposures.add(thread, made_at or stored.at - LINK_SECONDS, telltales).calls


def _holders(stored: StoredCopy) -> Iterator[tuple[Table, str, ColumnElement[bool]]]:
    if stored.call_id:
        yield from ((calls, name, calls.c.id == stored.call_id) for name in ("result", "whole_result"))
        return
    for table in (messages, inputs):
        from_tool = sa.type_coerce(table.c.author, sa.Text).contains('"tool:"')
        yield table, "text", (table.c.session_id == stored.session_id) & from_tool


def _quoted_words(lines: Iterable[str]) -> Iterator[str]:
    """On each line, a time, a link and a name come before the message's words, which are a JSON string."""
    return (line.partition(': "')[2] or line for line in lines)
