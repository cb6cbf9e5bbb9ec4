"""Removes from one thread's rows all that the model, the tools and the bot made of some deleted content.

People's own messages are never changed here. Only what was written after the content came into the thread can be a
copy of it, and words that the thread also has from elsewhere are left alone.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage import calls as call_rows
from storage import messages as message_rows
from storage import sessions as session_rows
from storage import tables
from storage.columns import columns_of
from storage.deletion.changes import GONE, Exposure, blobs_of
from storage.deletion.markers import REMOVED
from storage.deletion.telltales import Telltales
from storage.records import Call, CallState, File, Message, PromptState, Replay, Role, Session
from storage.tables import calls, inputs, messages, prompts, sessions, turns

EARLIER_MESSAGES = 200
"""How far back the thread is searched for words that it had before the deleted content came."""
PAGE = 500
SHORT_ARGUMENT_CHARS = 200
_MADE_BY_THE_BOT = ("tool:", "agent:", "subagent:", "workflow:", "job:")


@dataclass(frozen=True)
class ChangedCall:
    """A call that held some deleted content, as it was before it was cleaned."""

    call: Call
    asked_at: float
    ended_at: float


class ThreadCleaner:
    """Cleans the sessions of one thread, within the caller's transaction."""

    def __init__(self, conn: Connection, exposure: Exposure, now: float) -> None:
        self.conn = conn
        self.exposure = exposure
        self.now = now
        found = session_rows.in_thread(conn, exposure.thread)
        self.sessions: list[Session] = [session_rows.lock(conn, each.id) for each in sorted(found, key=lambda s: s.id)]
        self.ids = [each.id for each in self.sessions]
        self.removed_calls: dict[int, str] = {}
        """The calls whose arguments and results are gone, each with its turn."""
        self.changed_calls: dict[int, ChangedCall] = {}
        self.blobs = set(exposure.blobs)
        """The blobs that the thread no longer names."""
        self.had_summaries = False
        self._over_time = [(exposure.since, self._without_earlier(exposure.telltales))]

    @property
    def telltales(self) -> Telltales:
        return self._over_time[0][1]

    def telltales_at(self, at: float) -> Telltales:
        """Once another person's message has brought the same words, later copies may be of that message."""
        return next((each for since, each in reversed(self._over_time) if since <= at), self.telltales)

    def changed_calls_of(self, tool: str) -> list[ChangedCall]:
        return [each for each in self.changed_calls.values() if each.call.tool == tool]

    def run(self) -> None:
        for message, made in self._later_messages():
            if _is_independent(message):
                self._over_time.append((message.created_at, self._over_time[-1][1].without(_text_of(message))))
                continue
            for call in made:
                self._clean_call(call, message.created_at)
            if (cleaned := self._cleaned(message)) != message:
                message_rows.rewrite(self.conn, cleaned)
        self._clean_inputs()
        self._clean_turns()
        self._forget_summaries()
        ours = sessions.c.id.in_(self.ids)
        self.conn.execute(sessions.update().where(ours).values(title="", deletions=sessions.c.deletions + 1))
        # A runner keeps a history of its own, so it has to begin afresh.
        self.conn.execute(tables.runner_sessions.delete().where(tables.runner_sessions.c.session_id.in_(self.ids)))

    def _without_earlier(self, telltales: Telltales) -> Telltales:
        earlier = self._messages(messages.c.created_at < self.exposure.since)
        found = [
            Message(*row) for row in self.conn.execute(earlier.order_by(messages.c.id.desc()).limit(EARLIER_MESSAGES))
        ]
        made = call_rows.of_messages(self.conn, [each.id for each in found])
        return telltales.without(
            "\n".join([*map(_text_of, found), *(f"{each.arguments}\n{each.result}" for each in made)])
        )

    def _later_messages(self) -> Iterator[tuple[Message, list[Call]]]:
        later, last_id = self._messages(messages.c.created_at >= self.exposure.since).order_by(messages.c.id), 0
        while page := [Message(*row) for row in self.conn.execute(later.where(messages.c.id > last_id).limit(PAGE))]:
            made = call_rows.of_messages(self.conn, [each.id for each in page])
            yield from ((each, [call for call in made if call.message_id == each.id]) for each in page)
            last_id = page[-1].id

    def _messages(self, when: ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
        return sa.select(*columns_of(Message, messages)).where(messages.c.session_id.in_(self.ids), when)

    def _clean_call(self, call: Call, asked_at: float) -> None:
        telltales = self.telltales_at(asked_at)
        if call.turn_id in self.exposure.turns or telltales.has_secret(_decoded(call.arguments)):
            arguments = "{}"
        else:
            arguments = _cleaned_arguments(call.arguments, telltales)
        changes: dict[str, object] = {"arguments": arguments}
        if arguments != call.arguments and call.state in (CallState.PENDING, CallState.WAITING):
            changes |= {"state": CallState.SKIPPED, "result": f"Not run. {REMOVED}", "settled_at": self.now}
            self.removed_calls[call.id] = call.turn_id
        elif (
            call.id in self.exposure.calls or call.turn_id in self.exposure.turns or arguments == "{}" != call.arguments
        ):
            changes |= {"result": "" if call.open else REMOVED, "whole_result": None}
            self.removed_calls[call.id] = call.turn_id
        else:
            echoed = arguments != call.arguments
            whole = self.conn.scalar(sa.select(calls.c.whole_result).where(calls.c.id == call.id))
            results = [text and telltales.removed_from(text, words=echoed) for text in (call.result, whole)]
            if not echoed and results == [call.result, whole]:
                return
            changes |= {"result": results[0], "whole_result": results[1]}
        settled_at = self.conn.scalar(sa.select(calls.c.settled_at).where(calls.c.id == call.id))
        self.changed_calls[call.id] = ChangedCall(call, asked_at, settled_at or self.now)
        self.conn.execute(calls.update().where(calls.c.id == call.id).values(changes))
        self._clean_prompts(call, telltales)

    def _clean_prompts(self, call: Call, telltales: Telltales) -> None:
        for row in self.conn.execute(prompts.select().where(prompts.c.call_id == call.id)).all():
            outcome, state = telltales.removed_from(row.outcome, words=True), row.state
            if state is PromptState.OPEN and call.id in self.removed_calls:
                outcome, state = "Withdrawn: a message that it came from was deleted or edited.", PromptState.WITHDRAWN
            answer = row.answer and REMOVED if call.id in self.removed_calls else telltales.removed_from(row.answer)
            options = tuple(telltales.removed_from(each, words=True) for each in row.options)
            changes = {"outcome": outcome, "state": state, "answer": answer, "options": options, "basis": ""}
            changes["covers"] = "" if call.id in self.removed_calls else telltales.removed_from(row.covers, words=True)
            self.conn.execute(prompts.update().where(prompts.c.id == row.id).values(changes))

    def _cleaned(self, message: Message) -> Message:
        telltales, in_doubt = self.telltales_at(message.created_at), message.turn_id in self.removed_calls.values()
        replay = message.replay
        if replay and (
            in_doubt
            or message.turn_id in self.exposure.turns
            or telltales.removed_from(replay.data, words=True) != replay.data
        ):
            replay = Replay(replay.origin)
        files = self._cleaned_files(message.files, telltales, in_doubt=in_doubt)
        return replace(message, text=telltales.removed_from(message.text), files=files, replay=replay)

    def _cleaned_files(self, files: tuple[File, ...], telltales: Telltales, *, in_doubt: bool) -> tuple[File, ...]:
        def goes(file: File) -> bool:
            return bool(file.blob) and (
                in_doubt or file.blob in self.exposure.blobs or telltales.is_quoted_in(file.excerpt)
            )

        self.blobs |= blobs_of(filter(goes, files))
        return tuple(GONE if goes(each) else each for each in files)

    def _clean_inputs(self) -> None:
        waiting = inputs.select().where(inputs.c.session_id.in_(self.ids), inputs.c.created_at >= self.exposure.since)
        for row in self.conn.execute(waiting).all():
            if row.author.id.startswith(_MADE_BY_THE_BOT):
                telltales = self.telltales_at(row.created_at)
                files = self._cleaned_files(row.files, telltales, in_doubt=bool(self.removed_calls))
                changes = {"text": telltales.removed_from(row.text), "files": files}
                self.conn.execute(inputs.update().where(inputs.c.id == row.id).values(changes))

    def _clean_turns(self) -> None:
        since, runs, audit = self.exposure.since, tables.runs, tables.audit
        self._clean_columns(turns, turns.c.ended_at, since, ("reply_text", "result", "cut"))
        self._clean_columns(runs, runs.c.ended_at, since, ("result",))
        self._clean_columns(audit, audit.c.at, since, ("detail",))
        for row in self.conn.execute(sa.select(runs.c.id, runs.c.outputs).where(runs.c.session_id.in_(self.ids))).all():
            outputs = tuple(replace(each, text=self.telltales.removed_from(each.text)) for each in row.outputs)
            if outputs != row.outputs:
                self.conn.execute(runs.update().where(runs.c.id == row.id).values(outputs=outputs))

    def _clean_columns(self, table: Table, at: ColumnElement[float], since: float, names: Collection[str]) -> None:
        when = sa.func.coalesce(at, self.now)
        query = sa.select(table.c.id, when.label("when"), *(table.c[name] for name in names))
        for key, time, *texts in self.conn.execute(query.where(table.c.session_id.in_(self.ids), when >= since)).all():
            if (cleaned := [self.telltales_at(time).removed_from(each) for each in texts]) != texts:
                self.conn.execute(
                    table.update().where(table.c.id == key).values(dict(zip(names, cleaned, strict=True)))
                )

    def _forget_summaries(self) -> None:
        """A summary may put the content in other words, so every one that could have read it goes."""
        ours = messages.c.session_id.in_(self.ids)
        later = sa.select(sa.func.min(messages.c.id)).where(ours, messages.c.created_at >= self.exposure.since)
        summarised = (ours, messages.c.id >= later.correlate(None).scalar_subquery(), messages.c.summary != "")
        forgotten = self.conn.execute(messages.update().where(*summarised).values(summary="", summary_origin=()))
        self.had_summaries = forgotten.rowcount > 0


def _is_independent(message: Message) -> bool:
    """Whether it came from a person, an app or a webhook, and so is no copy that the bot has made."""
    author = message.author
    return message.role is not Role.ASSISTANT and author is not None and not author.id.startswith(_MADE_BY_THE_BOT)


def _text_of(message: Message) -> str:
    return "\n".join([message.text, *(each.excerpt for each in message.files)])


def _decoded(arguments: str) -> str:
    """JSON without its escapes for other alphabets. A call that failed may have arguments that are no JSON."""
    with suppress(ValueError):
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    return arguments


def _cleaned_arguments(arguments: str, telltales: Telltales) -> str:
    def cleaned(value: Any) -> Any:
        match value:
            case str():
                return telltales.removed_from(value, words=len(value) <= SHORT_ARGUMENT_CHARS)
            case dict():
                return {key: cleaned(each) for key, each in value.items()}
            case list():
                return list(map(cleaned, value))
        return value

    try:
        given = json.loads(arguments)
    except ValueError:
        return telltales.removed_from(arguments, words=True)
    return arguments if cleaned(given) == given else json.dumps(cleaned(given), ensure_ascii=False)
