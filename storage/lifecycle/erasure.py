"""Erases one person from the database, in one transaction. No turn may be running meanwhile."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage.deletion.changes import MessageChange, PendingPurge
from storage.deletion.memories_and_jobs import remove_memory
from storage.deletion.quotes import contains_any
from storage.deletion.remover import ContentRemover
from storage.files.blobs import BlobStore
from storage.lifecycle import retention
from storage.queries import copies, session_removal
from storage.queries import sessions as session_rows
from storage.records import Person, RunState, Session, VisibilityRestriction
from storage.schema import tables
from storage.schema.tables import (
    audit,
    credentials,
    inbox,
    inputs,
    memories,
    messages,
    posts,
    prompts,
    runs,
    sessions,
    turns,
    usage,
)
from storage.search import fulltext

ERASED_PERSON = Person("erased:", "An erased person", guest=True)
ERASED = "[This message was erased.]"


@dataclass
class PersonErasure:
    """The erasure of one person, who is known by `ids`. `run` does the work, and the other fields report on it."""

    conn: Connection
    ids: Collection[str]
    now: float
    blobs: BlobStore
    _: KW_ONLY
    counts: Counter[str] = field(default_factory=Counter)
    """How many things of each kind were removed, under the labels that the command prints."""
    names: set[str] = field(default_factory=set)
    """The display names that the person has had."""
    families: list[str] = field(default_factory=list)
    """The ids of the session families that were deleted."""
    worktrees: set[str] = field(default_factory=set)
    """The names of the worktrees that only the deleted sessions used."""
    leftovers: PendingPurge = field(default_factory=PendingPurge)

    def find_names(self) -> set[str]:
        """Add the names under which this database knows the person to `names`, and return them all."""
        for column in session_removal.columns_holding(Person):
            for value in self.conn.scalars(sa.select(column).where(self._names_person(column)).distinct()):
                self.names |= {person.name for person in _as_tuple(value) if person.id in self.ids}
        return self.names

    def run(self, credential_prefixes: Iterable[str]) -> None:
        """Erase the person. `credential_prefixes` are how the names of their stored credentials start."""
        self.find_names()
        self._stop_work()
        worktrees = retention.worktree_names(self.conn)
        self._remove_private_sessions()
        self.worktrees = worktrees - retention.worktree_names(self.conn)
        self._remove_copies()
        self._blank_messages()
        self._remove_records(credential_prefixes)
        self._anonymise()
        for table in (tables.claims, tables.referrals):
            self.conn.execute(table.delete())
        for index in fulltext.INDEXES:
            index.purge(self.conn)

    def _stop_work(self) -> None:
        """Stop the person's turns and runs, and drop their unhandled events.

        A turn ends at the next start, as after `!stop`.
        """
        theirs = (self._names_person(turns.c.authors), turns.c.ended_at.is_(None))
        self._update(sessions, sessions.c.id.in_(sa.select(turns.c.session_id).where(*theirs)), wake_at=self.now)
        self.counts["unfinished turns"] = self._update(turns, sa.and_(*theirs), stopped_by=ERASED_PERSON)
        unfinished = self._names_person(runs.c.authors) & runs.c.ended_at.is_(None)
        self._update(runs, unfinished, state=RunState.STOPPED, ended_at=self.now, due_at=None)
        waiting = self.conn.execute(sa.select(inbox.c.id, inbox.c.payload).where(inbox.c.payload.is_not(None))).all()
        sent = [
            key
            for key, payload in waiting
            if any(f'"sender": {json.dumps(identity)}' in payload for identity in self.ids)
        ]
        self.counts["messages"] += self._update(inbox, inbox.c.id.in_(sent), payload=None)

    def _remove_private_sessions(self) -> None:
        """Delete the sessions and posts that were private to the person.

        A session that a shared session depends on stays, and loses the person's messages as a shared session does.
        """
        direct = sessions.c.direct_with.in_(self.ids)
        places = self.conn.execute(sa.select(sessions.c.account, sessions.c.place).where(direct).distinct()).all()
        own = sa.select(sessions.c.id).where(direct | sessions.c.private_to.in_(self.ids))
        heads = own.where(sessions.c.descends_from.is_(None)).order_by(sessions.c.created_at.desc())
        for head in self.conn.scalars(heads).all():
            if not session_removal.has_dependents(self.conn, session_rows.get(self.conn, head)):
                self._update(usage, usage.c.session_id.in_(session_removal.family_ids(head)), place=ERASED_PERSON.id)
                self._update(audit, audit.c.session_id.in_(session_removal.family_ids(head)), place="", detail="")
                session_removal.remove_family(self.conn, head, keep_arguments=False)
                self.families.append(head)
        self.counts["private sessions"] = len(self.families)
        in_dms = (sa.and_(posts.c.account == account, posts.c.place == place) for account, place in places)
        loose = posts.c.session_id.is_(None) & sa.or_(sa.false(), *in_dms)
        self.counts["private posts"] = session_removal.remove_posts(self.conn, posts.c.private_to.in_(self.ids) | loose)

    def _remove_copies(self) -> None:
        """Remove the person's messages as if they had deleted each, and the tool results that only they could see."""
        remover = ContentRemover(self.conn, self.blobs, self.now)
        self._delete_each_message(remover)
        self._remove_quotes(remover)
        self._expose_private_results(remover)
        summaries = self._count(messages, messages.c.summary != "")
        titles = self._count(sessions, sessions.c.title != "")
        remover.finish()
        self.counts["summaries"] += summaries - self._count(messages, messages.c.summary != "")
        self.counts["titles"] += titles - self._count(sessions, sessions.c.title != "")
        self.leftovers = remover.leftovers

    def _delete_each_message(self, remover: ContentRemover) -> None:
        read, unread, of_runs = (
            sa.select(sessions.c.account, sessions.c.place, table.c.source)
            .join_from(table, sessions, sessions.c.id == table.c.session_id)
            .where(self._names_person(author), table.c.source != "", ~table.c.source.startswith("run:"))
            for table, author in ((messages, messages.c.author), (inputs, inputs.c.author), (runs, runs.c.authors))
        )
        copy = tables.copies.c
        quoted = sa.select(copy.account, copy.place, copy.message).where(copy.author.in_(self.ids))
        self.counts["quotes in tools' results"] = len(self.conn.execute(quoted).all())
        self.counts["messages"] += len(self.conn.execute(unread).all())
        everything = sa.union(read, unread, of_runs, quoted.where(copy.message != ""))
        for account, place, message in self.conn.execute(everything).all():
            remover.apply(MessageChange(account, place, message))

    def _remove_quotes(self, remover: ContentRemover) -> None:
        remover.quotes.remove(copies.find(self.conn, tables.copies.c.author.in_(self.ids)))
        # A result from before copies were recorded quotes each message after its author's name or id.
        names = {*self.names, *(identity.partition(":")[2] for identity in self.ids)}
        is_their_line = contains_any([f' {name}: "' for name in names])
        for stored in copies.unrecorded(self.conn):
            remover.quotes.remove_lines(stored, is_their_line)

    def _expose_private_results(self, remover: ContentRemover) -> None:
        calls = tables.calls
        query = sa.select(calls.c.id, calls.c.origin, turns.c.session_id, turns.c.started_at).join_from(calls, turns)
        for call_id, origin, session_id, at in self.conn.execute(query.where(self._names_person(calls.c.origin))).all():
            if any(restriction.owners and set(restriction.owners) <= set(self.ids) for restriction in origin):
                thread = session_rows.get(self.conn, session_id).thread
                remover.exposures.add(thread, at).calls.add(call_id)
                self.counts["results that were theirs alone"] += 1

    def _blank_messages(self) -> None:
        """Replace what is left of the person's messages, and of the runs that they started, with a placeholder."""
        started_by_them = self._names_person(runs.c.authors) & (runs.c.source != "")
        run_requests = [
            f"run:{run.id}:{n}"
            for run in self.conn.execute(runs.select().where(started_by_them))
            for n in range(run.asked + 1)
        ]
        self._update(runs, started_by_them, input=ERASED, title="", files=(), source="")
        unread = self._names_person(inputs.c.author) | inputs.c.source.in_(run_requests)
        self.counts["messages"] += self._delete(inputs, unread)

        theirs = self._names_person(messages.c.author) | messages.c.source.in_(run_requests)
        holders = sa.select(sessions.c.id).where(sessions.c.id.in_(sa.select(messages.c.session_id).where(theirs)))
        for holder in self.conn.scalars(holders).all():
            self._remove_summaries_and_titles(session_rows.get(self.conn, holder))
        session_removal.WORDS.remove_all(self.conn, sa.select(messages.c.id).where(theirs))
        self.counts["messages"] += self._update(
            messages, theirs, text=ERASED, annotation=None, source="", files=(), mentions=()
        )

    def _remove_summaries_and_titles(self, session: Session) -> None:
        """Remove the summaries and titles of a session and of its forks."""
        same_thread = session_removal.in_same_thread(session)
        summarised = messages.c.session_id.in_(sa.select(sessions.c.id).where(same_thread)) & (messages.c.summary != "")
        self.counts["summaries"] += self._update(messages, summarised, summary="")
        self.counts["titles"] += self._update(sessions, same_thread & (sessions.c.title != ""), title="")

    def _remove_records(self, credential_prefixes: Iterable[str]) -> None:
        audiences = [f"person:{identity}" for identity in self.ids]
        theirs = self._names_person(memories.c.author) | memories.c.audience.in_(audiences)
        for key in self.conn.scalars(sa.select(memories.c.id).where(theirs)).all():
            remove_memory(self.conn, key)
            self.counts["memories"] += 1
        sealed = sa.or_(sa.false(), *(credentials.c.name.startswith(prefix) for prefix in credential_prefixes))
        self.counts["credentials"] = self._delete(credentials, sealed)
        self.counts["jobs and reminders"] = self._delete(tables.jobs, self._names_person(tables.jobs.c.authors))
        self.counts["ratings"] = self._delete(tables.feedback, self._names_person(tables.feedback.c.person))
        self.counts["logins"] = self._delete(tables.logins, tables.logins.c.person_id.in_(self.ids))
        self._delete(tables.grants, tables.grants.c.person.in_(self.ids))
        self._delete(tables.chores, self._names_person(tables.chores.c.person))
        # These columns hold a person's id or end with it. In the web chat, a place is named after its person.
        for column in (tables.tallies.c.name, tables.spending.c.scope, inbox.c.place):
            ends = (
                sa.func.substr(column, sa.func.length(column) - len(identity)).in_([f" {identity}", f":{identity}"])
                for identity in self.ids
            )
            self._delete(column.table, sa.or_(column.in_(self.ids), *ends))

    def _anonymise(self) -> None:
        """Take the person's name and id out of the rows that stay."""
        self._anonymise_texts()
        self._anonymise_columns()
        self._anonymise_origins()

    def _anonymise_texts(self) -> None:
        took_part = sa.select(audit.c.prompt_id).where(self._names_person(audit.c.person))
        asked = self.conn.scalars(sa.select(prompts.c.id).where(prompts.c.id.in_(took_part))).all()
        spellings = sorted(filter(None, {*self.ids, *self.names}), key=len, reverse=True)
        named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, spellings))})(?!\w)")
        # Somebody else may have the same name, so the name is only looked for where the person took part.
        by_id = sa.or_(*(audit.c.detail.contains(identity, autoescape=True) for identity in self.ids))
        self._strike_out(audit.c.detail, named, audit.c.prompt_id.in_(took_part) | by_id)
        for prompt_id in asked:
            markers = self.conn.scalar(sa.select(prompts.c.posts).where(prompts.c.id == prompt_id)) or ()
            self._strike_out(prompts.c.outcome, named, prompts.c.id == prompt_id)
            for column in (posts.c.text, posts.c.footer):
                self._strike_out(column, named, posts.c.marker.in_(markers))

    def _anonymise_columns(self) -> None:
        their_places = [f"web:{identity}" for identity in self.ids] + list(self.ids)
        self._update(audit, audit.c.place.in_(their_places), place="")
        self.counts["names in the audit trail"] = self._update(
            audit, self._names_person(audit.c.person), person=ERASED_PERSON, detail=""
        )
        self.counts["names in usage"] = self._update(usage, usage.c.person.in_(self.ids), person=ERASED_PERSON.id)
        for column in (turns.c.requester, posts.c.requester, tables.bindings.c.sole):
            self._update(column.table, column.in_(self.ids), **{column.name: ERASED_PERSON.id})
        for column in (*session_removal.columns_holding(Person), posts.c.notify, tables.projects.c.users):
            for row in self.conn.execute(
                sa.select(column, *column.table.primary_key).where(self._names_person(column))
            ).all():
                anonymised = tuple(map(self._anonymised, _as_tuple(row[0])))
                self._update_cell(column, row, anonymised if isinstance(row[0], tuple) else anonymised[0])

    def _anonymise_origins(self) -> None:
        for column in session_removal.columns_holding(VisibilityRestriction):
            for identity in self.ids:
                text = sa.type_coerce(column, sa.Text)
                replaced = sa.func.replace(text, json.dumps(identity), json.dumps(ERASED_PERSON.id))
                self.conn.execute(column.table.update().where(self._names_person(column)).values({column: replaced}))

    def _anonymised(self, person: Person | str) -> Person | str:
        if isinstance(person, str):
            return ERASED_PERSON.id if person in self.ids else person
        return ERASED_PERSON if person.id in self.ids else person

    def _strike_out(self, column: ColumnElement[str], named: re.Pattern[str], condition: ColumnElement[bool]) -> None:
        for row in self.conn.execute(sa.select(column, *column.table.primary_key).where(condition)).all():
            if named.search(row[0]):
                self._update_cell(column, row, named.sub("(erased)", row[0]))

    def _names_person(self, json_column: ColumnElement[Any]) -> ColumnElement[bool]:
        """Match the rows whose JSON column names the person.

        LIKE would not do, since SQLite's ignores case and ids do not.
        """
        text = sa.type_coerce(json_column, sa.Text)
        return sa.or_(*(sa.func.replace(text, json.dumps(identity), "") != text for identity in self.ids))

    def _update_cell(self, column: ColumnElement[Any], row: sa.Row[*tuple[Any, ...]], value: object) -> None:
        """Set one column of one row. `row` holds the old value, and then the primary key."""
        same_key = (key == part for key, part in zip(column.table.primary_key, row[1:], strict=True))
        self._update(column.table, sa.and_(*same_key), **{column.name: value})

    def _update(self, table: Table, condition: ColumnElement[bool], **values: object) -> int:
        return self.conn.execute(table.update().where(condition).values(values)).rowcount

    def _count(self, table: Table, condition: ColumnElement[bool]) -> int:
        return self.conn.scalar(sa.select(sa.func.count()).select_from(table).where(condition)) or 0

    def _delete(self, table: Table, condition: ColumnElement[bool]) -> int:
        return self.conn.execute(table.delete().where(condition)).rowcount


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
