"""Removes from one thread's rows everything that the model, the tools and the bot made from some deleted content.

People's own messages are never changed here. Only what was written after the content entered the thread can be a copy
of it, and words that the thread also has from elsewhere are left alone.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage.deletion.changes import DELETED_FILE_STUB, ThreadExposure, blobs_of
from storage.deletion.markers import REMOVED
from storage.deletion.text_matcher import TextMatcher
from storage.queries import calls as call_rows
from storage.queries import messages as message_rows
from storage.queries import sessions as session_rows
from storage.records import (
    CallState,
    Message,
    MessageRole,
    PromptState,
    ProviderState,
    ResultFacts,
    Session,
    StoredFile,
    ToolCall,
)
from storage.schema import tables
from storage.schema.columns import columns_of
from storage.schema.tables import audit, calls, inputs, messages, prompts, runs, sessions, turns

EARLIER_MESSAGES = 200
"""How many messages back the thread is searched for words that it had before the deleted content arrived."""
PAGE = 500
SHORT_ARGUMENT_CHARS = 200
_MADE_BY_THE_BOT = ("tool:", "agent:", "subagent:", "workflow:", "job:")


@dataclass(frozen=True)
class ChangedCall:
    """A call that held some deleted content, as it was before it was cleaned."""

    call: ToolCall
    asked_at: float
    ended_at: float


class ThreadCleaner:
    """Cleans the sessions of one thread, within the caller's transaction."""

    def __init__(self, conn: Connection, exposure: ThreadExposure, now: float) -> None:
        self.conn = conn
        self.exposure = exposure
        self.now = now
        found = session_rows.in_thread(conn, exposure.thread)
        self.ids = sorted(session.id for session in found)
        self.sessions: list[Session] = [session_rows.lock(conn, session_id) for session_id in self.ids]
        self.removed_calls: dict[int, str] = {}
        """The ids of the calls whose arguments and results were removed, each with the id of its turn."""
        self.changed_calls: dict[int, ChangedCall] = {}
        self.blobs = set(exposure.blobs)
        """The blobs that the thread no longer refers to."""
        self.had_summaries = False
        self._matchers_by_time = [(exposure.since, self._without_earlier(exposure.matcher))]

    @property
    def matcher(self) -> TextMatcher:
        """The matcher as it was when the content entered the thread."""
        return self._matchers_by_time[0][1]

    def matcher_at(self, at: float) -> TextMatcher:
        """Return the matcher for what was written at a time.

        Once another person's message has brought the same words, later copies may be of that message, and are left
        alone.
        """
        return next((matcher for since, matcher in reversed(self._matchers_by_time) if since <= at), self.matcher)

    def changed_calls_of(self, tool: str) -> list[ChangedCall]:
        return [changed for changed in self.changed_calls.values() if changed.call.tool == tool]

    def run(self) -> None:
        """Clean the thread's messages, calls, prompts, turns, runs and audit events. Drop its summaries and titles."""
        for message, their_calls in self._later_messages():
            if _is_independent(message):
                _, latest = self._matchers_by_time[-1]
                self._matchers_by_time.append((message.created_at, latest.excluding(_text_of(message))))
                continue
            for call in their_calls:
                self._clean_call(call, message.created_at)
            if (cleaned := self._cleaned(message)) != message:
                message_rows.rewrite(self.conn, cleaned)
        self._clean_inputs()
        self._clean_turns()
        self._forget_summaries()
        in_thread = sessions.c.id.in_(self.ids)
        self.conn.execute(sessions.update().where(in_thread).values(title="", deletions=sessions.c.deletions + 1))
        # A runner keeps its own copy of the history, so it has to start afresh.
        self.conn.execute(tables.runner_sessions.delete().where(tables.runner_sessions.c.session_id.in_(self.ids)))

    def _without_earlier(self, matcher: TextMatcher) -> TextMatcher:
        """Return the matcher without the words that the thread had before the content arrived."""
        query = self._messages(messages.c.created_at < self.exposure.since)
        rows = self.conn.execute(query.order_by(messages.c.id.desc()).limit(EARLIER_MESSAGES))
        earlier = [Message(*row) for row in rows]
        texts = [_text_of(message) for message in earlier]
        for call in call_rows.of_messages(self.conn, [message.id for message in earlier]):
            texts += [call.arguments, call.result]
        return matcher.excluding("\n".join(texts))

    def _later_messages(self) -> Iterator[tuple[Message, list[ToolCall]]]:
        later = self._messages(messages.c.created_at >= self.exposure.since).order_by(messages.c.id)
        last_id = 0
        while page := [Message(*row) for row in self.conn.execute(later.where(messages.c.id > last_id).limit(PAGE))]:
            their_calls = call_rows.of_messages(self.conn, [message.id for message in page])
            yield from ((message, [call for call in their_calls if call.message_id == message.id]) for message in page)
            last_id = page[-1].id

    def _messages(self, when: ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
        return sa.select(*columns_of(Message, messages)).where(messages.c.session_id.in_(self.ids), when)

    def _clean_call(self, call: ToolCall, asked_at: float) -> None:
        matcher = self.matcher_at(asked_at)
        if call.turn_id in self.exposure.turns or matcher.has_secret(_decoded(call.arguments)):
            arguments = "{}"
        else:
            arguments = _cleaned_arguments(call.arguments, matcher)
        changes: dict[str, object] = {"arguments": arguments}
        arguments_changed = arguments != call.arguments
        is_whole_copy = call.id in self.exposure.calls or call.turn_id in self.exposure.turns
        if arguments_changed and call.state in (CallState.PENDING, CallState.WAITING):
            changes |= {"state": CallState.SKIPPED, "result": f"Not run. {REMOVED}", "settled_at": self.now}
            self.removed_calls[call.id] = call.turn_id
        elif is_whole_copy or (arguments_changed and arguments == "{}"):
            changes |= {"result": "" if call.open else REMOVED, "whole_result": None, "facts": ResultFacts()}
            self.removed_calls[call.id] = call.turn_id
        else:
            whole = self.conn.scalar(sa.select(calls.c.whole_result).where(calls.c.id == call.id))
            # A result may echo its arguments, so it loses plain words too if the arguments did.
            results = [text and matcher.blank_out(text, words=arguments_changed) for text in (call.result, whole)]
            if not arguments_changed and results == [call.result, whole]:
                return
            facts = call.facts.limited_to(results[0] or "")
            changes |= {"result": results[0], "whole_result": results[1], "facts": facts}
        settled_at = self.conn.scalar(sa.select(calls.c.settled_at).where(calls.c.id == call.id))
        self.changed_calls[call.id] = ChangedCall(call, asked_at, settled_at or self.now)
        self.conn.execute(calls.update().where(calls.c.id == call.id).values(changes))
        self._clean_prompts(call, matcher)

    def _clean_prompts(self, call: ToolCall, matcher: TextMatcher) -> None:
        is_removed = call.id in self.removed_calls
        for row in self.conn.execute(prompts.select().where(prompts.c.call_id == call.id)).all():
            changes = {
                "outcome": matcher.blank_out(row.outcome, words=True),
                "answer": REMOVED if is_removed and row.answer else matcher.blank_out(row.answer),
                "options": tuple(matcher.blank_out(option, words=True) for option in row.options),
                "covers": "" if is_removed else matcher.blank_out(row.covers, words=True),
                "basis": "",
            }
            if is_removed and row.state is PromptState.OPEN:
                changes["state"] = PromptState.WITHDRAWN
                changes["outcome"] = "Withdrawn: a message that it came from was deleted or edited."
            self.conn.execute(prompts.update().where(prompts.c.id == row.id).values(changes))

    def _cleaned(self, message: Message) -> Message:
        matcher = self.matcher_at(message.created_at)
        turn_lost_calls = message.turn_id in self.removed_calls.values()
        replay = message.replay
        if replay and (
            turn_lost_calls
            or message.turn_id in self.exposure.turns
            or matcher.blank_out(replay.data, words=True) != replay.data
        ):
            replay = ProviderState(replay.origin)
        files = self._cleaned_files(message.files, matcher, turn_lost_calls=turn_lost_calls)
        return replace(message, text=matcher.blank_out(message.text), files=files, replay=replay)

    def _cleaned_files(
        self, files: tuple[StoredFile, ...], matcher: TextMatcher, *, turn_lost_calls: bool
    ) -> tuple[StoredFile, ...]:
        def is_copy(file: StoredFile) -> bool:
            return bool(file.blob) and (
                turn_lost_calls or file.blob in self.exposure.blobs or matcher.is_quoted_in(file.excerpt)
            )

        self.blobs |= blobs_of(filter(is_copy, files))
        return tuple(DELETED_FILE_STUB if is_copy(file) else file for file in files)

    def _clean_inputs(self) -> None:
        waiting = inputs.select().where(inputs.c.session_id.in_(self.ids), inputs.c.created_at >= self.exposure.since)
        for row in self.conn.execute(waiting).all():
            if row.author.id.startswith(_MADE_BY_THE_BOT):
                matcher = self.matcher_at(row.created_at)
                files = self._cleaned_files(row.files, matcher, turn_lost_calls=bool(self.removed_calls))
                changes = {"text": matcher.blank_out(row.text), "files": files}
                self.conn.execute(inputs.update().where(inputs.c.id == row.id).values(changes))

    def _clean_turns(self) -> None:
        since = self.exposure.since
        self._clean_columns(turns, turns.c.ended_at, since, ("reply_text", "result", "cut"))
        self._clean_columns(runs, runs.c.ended_at, since, ("result",))
        self._clean_columns(audit, audit.c.at, since, ("detail",))
        for row in self.conn.execute(sa.select(runs.c.id, runs.c.outputs).where(runs.c.session_id.in_(self.ids))).all():
            outputs = tuple(replace(output, text=self.matcher.blank_out(output.text)) for output in row.outputs)
            if outputs != row.outputs:
                self.conn.execute(runs.update().where(runs.c.id == row.id).values(outputs=outputs))

    def _clean_columns(self, table: Table, at: ColumnElement[float], since: float, names: Collection[str]) -> None:
        when = sa.func.coalesce(at, self.now)
        query = sa.select(table.c.id, when.label("when"), *(table.c[name] for name in names))
        for key, time, *texts in self.conn.execute(query.where(table.c.session_id.in_(self.ids), when >= since)).all():
            cleaned = [self.matcher_at(time).blank_out(text) for text in texts]
            if cleaned != texts:
                changes = dict(zip(names, cleaned, strict=True))
                self.conn.execute(table.update().where(table.c.id == key).values(changes))

    def _forget_summaries(self) -> None:
        """Drop every summary that could have read the content, since a summary may put it in other words."""
        in_thread = messages.c.session_id.in_(self.ids)
        later = sa.select(sa.func.min(messages.c.id)).where(in_thread, messages.c.created_at >= self.exposure.since)
        summarised = (in_thread, messages.c.id >= later.correlate(None).scalar_subquery(), messages.c.summary != "")
        forgotten = self.conn.execute(messages.update().where(*summarised).values(summary="", summary_origin=()))
        self.had_summaries = forgotten.rowcount > 0


def _is_independent(message: Message) -> bool:
    """Return whether a message came from a person, an app or a webhook, and so is not a copy that the bot made."""
    author = message.author
    return (
        message.role is not MessageRole.ASSISTANT and author is not None and not author.id.startswith(_MADE_BY_THE_BOT)
    )


def _text_of(message: Message) -> str:
    return "\n".join([message.text, *(file.excerpt for file in message.files)])


def _decoded(arguments: str) -> str:
    """Return JSON arguments with their non-ASCII escapes decoded.

    A failed call may have arguments that are not JSON.
    """
    with suppress(ValueError):
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    return arguments


def _cleaned_arguments(arguments: str, matcher: TextMatcher) -> str:
    def cleaned(value: Any) -> Any:
        match value:
            case str():
                return matcher.blank_out(value, words=len(value) <= SHORT_ARGUMENT_CHARS)
            case dict():
                return {key: cleaned(item) for key, item in value.items()}
            case list():
                return list(map(cleaned, value))
        return value

    try:
        parsed = json.loads(arguments)
    except ValueError:
        return matcher.blank_out(arguments, words=True)
    return arguments if cleaned(parsed) == parsed else json.dumps(cleaned(parsed), ensure_ascii=False)
