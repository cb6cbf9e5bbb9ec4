"""Applies a deletion or an edit to the rows that store the message itself, and notes which threads had its content."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.deletion.changes import (
    DELETED_FILE_STUB,
    MessageChange,
    ThreadCleanupQueue,
    ThreadExposure,
    blobs_of,
    quote_source,
)
from storage.deletion.markers import DELETED, EDITED_SINCE
from storage.deletion.text_matcher import TextMatcher, removes_words
from storage.files.blobs import BlobStore
from storage.queries import copies, inputs, messages, runs, sessions
from storage.records import (
    AnnotationKind,
    Message,
    MessageAnnotation,
    MessageRole,
    PendingMessage,
    Run,
    StoredFile,
    Thread,
)
from storage.schema import tables

MAX_FILE_BYTES = 1_000_000
"""How much of a deleted file's text is used to recognise copies."""


@dataclass(frozen=True)
class SourceMessageCleaner:
    """Changes the stored messages, pending messages and runs that were made from a deleted or edited message."""

    conn: Connection
    blobs: BlobStore
    exposures: ThreadCleanupQueue

    def apply(self, change: MessageChange) -> None:
        affected = [(change.place, change.message)] if change.message else self._with_files(change)
        for place, source in affected:
            for run in runs.from_source(self.conn, change.account, place, source):
                self._change_run(run, replace(change, place=place))
            self._change_stored(replace(change, place=place, message=source))
        if change.message and (change.deletes_message or change.quotes_left is not None):
            quotes = MessageChange(change.account, change.place, quote_source(change.message))
            self._change_stored(quotes, keep=change.quotes_left or ())

    def _with_files(self, change: MessageChange) -> list[tuple[str, str]]:
        """Return the place and the id of each message that has one of the deleted files."""
        found = set()
        for table in (tables.messages, tables.inputs):
            files = sa.type_coerce(table.c.files, sa.Text)
            named = sa.or_(*(files.contains(f'"{file_id}"', autoescape=True) for file_id in change.files))
            query = sa.select(tables.sessions.c.place, table.c.source).join_from(table, tables.sessions)
            # The comparison uses a literal, so that the partial index of messages with files applies.
            query = query.where(files != sa.literal_column("'[]'"), named, tables.sessions.c.account == change.account)
            found |= {(place, source) for place, source in self.conn.execute(query) if source}
        return sorted(found)

    def _change_stored(self, change: MessageChange, keep: tuple[str, ...] = ()) -> None:
        """Apply the change to every stored form of the message, except those whose text is still in `keep`."""
        source = (self.conn, change.account, change.place, change.message)
        # Lock first, so that no turn reads a pending message between the two queries below.
        for session_id in sorted({session_id for session_id, _ in inputs.from_source(*source)}):
            sessions.lock(self.conn, session_id)
        found: list[tuple[str, PendingMessage | Message]] = [
            *inputs.from_source(*source),
            *messages.from_source(*source),
        ]
        for session_id, held in found:
            if all(removes_words(held.text, kept) for kept in keep):
                self._change_one(sessions.lock(self.conn, session_id).thread, held, change)

    def _change_one(self, thread: Thread, held: PendingMessage | Message, change: MessageChange) -> None:
        text, files = _changed(held.unmarked_text, held.files, change)
        if (text, files) == (held.unmarked_text, held.files) and not change.deletes_message:
            return
        self._store(_with_content(held, text, files, change), deleted=change.deletes_message)
        if isinstance(held, PendingMessage) and not held.files:
            return  # No model has read the message yet.
        exposure = self._expose(thread, held.created_at, held.unmarked_text, held.files, change)
        is_sensitive = exposure and (exposure.blobs or exposure.matcher.secrets)
        if exposure and is_sensitive and isinstance(held, Message) and held.role is not MessageRole.CONTEXT:
            exposure.turns.add(held.turn_id)

    def _store(self, changed: PendingMessage | Message, *, deleted: bool) -> None:
        match changed:
            case Message() if deleted:
                messages.hide_from_search(self.conn, changed.id)
                messages.rewrite(self.conn, replace(changed, source="", mentions=()))
            case Message():
                messages.rewrite(self.conn, changed)
            case PendingMessage() if deleted:
                inputs.remove(self.conn, changed.id)
            case PendingMessage():
                inputs.rewrite(self.conn, changed)

    def _change_run(self, run: Run, change: MessageChange) -> None:
        """Apply the change to a run.

        A workflow's input is the message that started it, and each step's task quotes that.
        """
        text, files = _changed(run.input, run.files, change)
        runs.change(self.conn, run.id, input=text, files=files)
        self._expose(sessions.get(self.conn, run.session_id or "").thread, run.created_at, run.input, run.files, change)
        if change.deletes_message:
            runs.change(self.conn, run.id, source="", input_deleted=True)
            for number in range(run.asked + 1):
                self._change_stored(replace(change, message=f"run:{run.id}:{number}"))

    def _expose(
        self, thread: Thread, since: float, text: str, files: tuple[StoredFile, ...], change: MessageChange
    ) -> ThreadExposure | None:
        """Queue a thread for cleaning. Return None for an edit that only adds words, which needs no cleaning."""
        kept, _ = _changed(text, files, change)
        gone = [file for file in files if change.deletes_file(file)]
        if not (gone or removes_words(text, kept)):
            return None
        others = (file.excerpt for file in files if file not in gone)
        matcher = TextMatcher.of(text) | TextMatcher.of(*self._texts_of(gone)).without_plain_words
        exposure = self.exposures.add(thread, since, matcher.excluding("\n".join([kept, *others])))
        exposure.blobs |= blobs_of(gone)
        read = copies.of_blobs(self.conn, thread, blobs_of(gone))
        exposure.calls |= {stored.call_id for stored in read if stored.call_id}
        copies.remove(self.conn, read)
        return exposure

    def _texts_of(self, files: Iterable[StoredFile]) -> Iterable[str]:
        for file in files:
            yield file.name
            yield self.blobs.read_text(file.transcript, MAX_FILE_BYTES) if file.transcript else file.excerpt


def _with_content(
    held: PendingMessage | Message, text: str, files: tuple[StoredFile, ...], change: MessageChange
) -> PendingMessage | Message:
    """Return the message with its new text and files, annotated with what has happened to it."""
    annotation = held.annotation
    if change.deletes_message:
        annotation = MessageAnnotation(AnnotationKind.DELETED)
    elif change.edited_to is not None and not held.is_annotated(AnnotationKind.EDIT_NOTE):
        # A pending message needs no mark, since no model has read its earlier version.
        annotation = (
            MessageAnnotation(AnnotationKind.EDITED, suffix=EDITED_SINCE) if isinstance(held, Message) else None
        )
    if annotation:
        text = annotation.prefix + text + annotation.suffix
    return replace(held, text=text, files=files, annotation=annotation)


def _changed(text: str, files: tuple[StoredFile, ...], change: MessageChange) -> tuple[str, tuple[StoredFile, ...]]:
    """Return a message's text and files as they are after the change."""
    if change.deletes_message:
        return DELETED, ()
    if change.edited_to is not None:
        text = change.edited_to
    return text, tuple(DELETED_FILE_STUB if change.deletes_file(file) else file for file in files)
