"""Applies a change to the stored forms of the message itself, and notes which threads had its content."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy import Connection

from storage import copies, inputs, messages, runs, sessions, tables
from storage.blobs import Blobs
from storage.deletion.changes import GONE, Change, Exposure, Exposures, blobs_of, quoted_in
from storage.deletion.markers import DELETED, EDITED, EDITED_SINCE
from storage.deletion.telltales import Telltales, removes_words
from storage.records import File, Input, Message, Role, Run, Thread

MAX_FILE_BYTES = 1_000_000
"""Words are taken from this much of a deleted file's text."""


@dataclass(frozen=True)
class Originals:
    conn: Connection
    blobs: Blobs
    exposures: Exposures

    def apply(self, change: Change) -> None:
        for place, source in [(change.place, change.message)] if change.message else self._with_files(change):
            for run in runs.from_source(self.conn, change.account, place, source):
                self._change_run(run, replace(change, place=place))
            self._change_stored(replace(change, place=place, message=source))
        if change.message and (change.deletes_message or change.quotes_left is not None):
            quotes = Change(change.account, change.place, quoted_in(change.message))
            self._change_stored(quotes, keep=change.quotes_left or ())

    def _with_files(self, change: Change) -> list[tuple[str, str]]:
        """The place and the id of each message that has one of the deleted files."""
        found = set()
        for table in (tables.messages, tables.inputs):
            files = sa.type_coerce(table.c.files, sa.Text)
            named = sa.or_(*(files.contains(f'"{each}"', autoescape=True) for each in change.files))
            query = sa.select(tables.sessions.c.place, table.c.source).join_from(table, tables.sessions)
            # As a literal, so that the index of messages with files is used.
            query = query.where(files != sa.literal_column("'[]'"), named, tables.sessions.c.account == change.account)
            found |= {(place, source) for place, source in self.conn.execute(query) if source}
        return sorted(found)

    def _change_stored(self, change: Change, keep: tuple[str, ...] = ()) -> None:
        """A stored text that one of the texts in `keep` still holds is left alone."""
        where = (self.conn, change.account, change.place, change.message)
        # Locked first, so that no turn reads an input between the two looks.
        for session_id in sorted({session_id for session_id, _ in inputs.from_source(*where)}):
            sessions.lock(self.conn, session_id)
        found: list[tuple[str, Input | Message]] = [*inputs.from_source(*where), *messages.from_source(*where)]
        for session_id, held in found:
            if not all(removes_words(held.text, each) for each in keep):
                continue
            thread = sessions.lock(self.conn, session_id).thread
            text, files = _changed(held.text, held.files, change)
            if (text, files) != (held.text, held.files) and (text + EDITED_SINCE, files) != (held.text, held.files):
                if isinstance(held, Message) and change.edited_to is not None and not text.startswith(EDITED):
                    text += EDITED_SINCE
                self._store(held, text, files, deleted=change.deletes_message)
                if isinstance(held, Input) and not held.files:
                    continue  # No model has read it yet.
                exposure = self._expose(thread, held.created_at, held.text, held.files, change)
                sensitive = exposure and (exposure.blobs or exposure.telltales.secrets)
                if exposure and sensitive and isinstance(held, Message) and held.role is not Role.CONTEXT:
                    exposure.turns.add(held.turn_id)

    def _store(self, held: Input | Message, text: str, files: tuple[File, ...], *, deleted: bool) -> None:
        match held:
            case Message() if deleted:
                messages.hide_from_search(self.conn, held.id)
                messages.rewrite(self.conn, replace(held, text=text, files=files, source="", mentions=()))
            case Message():
                messages.rewrite(self.conn, replace(held, text=text, files=files))
            case Input() if deleted:
                inputs.remove(self.conn, held.id)
            case Input():
                inputs.set_content(self.conn, held.id, text, files)

    def _change_run(self, run: Run, change: Change) -> None:
        """A workflow's input is the message that began the run, and the task of each step quotes that input."""
        text, files = _changed(run.input, run.files, change)
        runs.change(self.conn, run.id, input=text, files=files, source="" if change.deletes_message else run.source)
        self._expose(sessions.get(self.conn, run.session_id or "").thread, run.created_at, run.input, run.files, change)
        for number in range(run.asked + 1) if change.deletes_message else ():
            self._change_stored(replace(change, message=f"run:{run.id}:{number}"))

    def _expose(
        self, thread: Thread, since: float, text: str, files: tuple[File, ...], change: Change
    ) -> Exposure | None:
        """None for an edit that only adds words."""
        text = text.removesuffix(EDITED_SINCE)
        (kept, _), gone = _changed(text, files, change), [each for each in files if change.deletes(each)]
        if not (gone or removes_words(text, kept)):
            return None
        others = (each.excerpt for each in files if each not in gone)
        telltales = Telltales.of(text.removeprefix(EDITED)) | Telltales.of(*self._texts_of(gone)).quotes
        exposure = self.exposures.add(thread, since, telltales.without("\n".join([kept, *others])))
        exposure.blobs |= blobs_of(gone)
        read = copies.of_blobs(self.conn, thread, blobs_of(gone))
        exposure.calls |= {each.call_id for each in read if each.call_id}
        copies.remove(self.conn, read)
        return exposure

    def _texts_of(self, files: Iterable[File]) -> Iterable[str]:
        for file in files:
            yield file.name
            yield self.blobs.text(file.transcript, MAX_FILE_BYTES) if file.transcript else file.excerpt


def _changed(text: str, files: tuple[File, ...], change: Change) -> tuple[str, tuple[File, ...]]:
    if change.deletes_message:
        return DELETED, ()
    if change.edited_to is not None:
        text = (EDITED if text.startswith(EDITED) else "") + change.edited_to
    return text, tuple(GONE if change.deletes(each) else each for each in files)
