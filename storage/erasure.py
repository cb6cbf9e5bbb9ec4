"""Takes one person out of the database, in one transaction. No turn may be running."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage import copies, memories, removal, tables, words
from storage import sessions as session_rows
from storage.blobs import Blobs
from storage.deletion.changes import Change, Leftovers
from storage.deletion.quotes import marked
from storage.deletion.removing import Remover
from storage.records import Person, Restriction, RunState, Session
from storage.tables import audit, inbox, inputs, messages, posts, prompts, runs, sessions, turns, usage

NOBODY = Person("erased:", "An erased person", guest=True)
ERASED = "[This message was erased.]"


@dataclass
class Erasure:
    conn: Connection
    ids: Collection[str]
    now: float
    blobs: Blobs
    counts: Counter[str] = field(default_factory=Counter)
    names: set[str] = field(default_factory=set)
    families: list[str] = field(default_factory=list)
    """Those that are gone."""
    leftovers: Leftovers = field(default_factory=Leftovers)

    def find_names(self) -> set[str]:
        """Add the names under which this database knows the person, and give all that are known."""
        for column in removal.holding(Person):
            for value in self.conn.scalars(sa.select(column).where(self._in(column)).distinct()):
                self.names |= {each.name for each in _several(value) if each.id in self.ids}
        return self.names

    def run(self, credential_prefixes: Iterable[str]) -> None:
        self.find_names()
        self._stop_work()
        self._remove_own()
        self._remove_copies()
        self._blank_words()
        self._remove_records(credential_prefixes)
        self._unname()
        for leftovers in (tables.claims, tables.referrals):
            self.conn.execute(leftovers.delete())
        for index in words.INDEXES:
            index.purge(self.conn)

    def _stop_work(self) -> None:
        """A turn ends at the next start, as after `!stop`."""
        theirs = (self._in(turns.c.authors), turns.c.ended_at.is_(None))
        self._change(sessions, sessions.c.id.in_(sa.select(turns.c.session_id).where(*theirs)), wake_at=self.now)
        self.counts["unfinished turns"] = self._change(turns, sa.and_(*theirs), stopped_by=NOBODY)
        unfinished = self._in(runs.c.authors) & runs.c.ended_at.is_(None)
        self._change(runs, unfinished, state=RunState.STOPPED, ended_at=self.now, due_at=None)
        waiting = self.conn.execute(sa.select(inbox.c.id, inbox.c.payload).where(inbox.c.payload.is_not(None))).all()
        sent = [key for key, payload in waiting if any(f'"sender": {json.dumps(each)}' in payload for each in self.ids)]
        self.counts["messages"] += self._change(inbox, inbox.c.id.in_(sent), payload=None)

    def _remove_own(self) -> None:
        """One that a shared session leans on stays, and loses their words like that one."""
        direct = sessions.c.direct_with.in_(self.ids)
        places = self.conn.execute(sa.select(sessions.c.account, sessions.c.place).where(direct).distinct()).all()
        own = sa.select(sessions.c.id).where(direct | sessions.c.private_to.in_(self.ids))
        heads = own.where(sessions.c.descends_from.is_(None)).order_by(sessions.c.created_at.desc())
        for head in self.conn.scalars(heads).all():
            if not removal.is_leaned_on(self.conn, session_rows.get(self.conn, head)):
                self._change(usage, usage.c.session_id.in_(removal.family(head)), place=NOBODY.id)
                self._change(audit, audit.c.session_id.in_(removal.family(head)), place="", detail="")
                removal.remove(self.conn, head, keep_arguments=False)
                self.families.append(head)
        self.counts["private sessions"] = len(self.families)
        in_dms = (sa.and_(posts.c.account == account, posts.c.place == place) for account, place in places)
        loose = posts.c.session_id.is_(None) & sa.or_(sa.false(), *in_dms)
        self.counts["private posts"] = removal.remove_posts(self.conn, posts.c.private_to.in_(self.ids) | loose)

    def _remove_copies(self) -> None:
        """Their messages go as if they had deleted each, and so do the results that were theirs alone."""
        remover, record = Remover(self.conn, self.blobs, self.now), tables.copies.c
        said = [
            sa.select(sessions.c.account, sessions.c.place, table.c.source)
            .join_from(table, sessions, sessions.c.id == table.c.session_id)
            .where(self._in(author), table.c.source != "", ~table.c.source.startswith("run:"))
            for table, author in ((messages, messages.c.author), (inputs, inputs.c.author), (runs, runs.c.authors))
        ]
        quoted = sa.select(record.account, record.place, record.message).where(record.author.in_(self.ids))
        self.counts["quotes in tools' results"] = len(self.conn.execute(quoted).all())
        self.counts["messages"] += len(self.conn.execute(said[1]).all())
        for account, place, message in self.conn.execute(sa.union(*said, quoted.where(record.message != ""))).all():
            remover.apply(Change(account, place, message))
        remover.quotes.remove(copies.where(self.conn, record.author.in_(self.ids)))
        names = [f' {each}: "' for each in {*self.names, *(each.partition(":")[2] for each in self.ids)}]
        for each in copies.unrecorded(self.conn):
            remover.quotes.remove_lines(each, marked(names))
        calls = tables.calls
        restricted = sa.select(calls.c.id, calls.c.origin, turns.c.session_id, turns.c.started_at).join_from(
            calls, turns
        )
        for key, origin, session_id, at in self.conn.execute(restricted.where(self._in(calls.c.origin))).all():
            if any(each.owners and set(each.owners) <= set(self.ids) for each in origin):
                remover.exposures.add(session_rows.get(self.conn, session_id).thread, at).calls.add(key)
                self.counts["results that were theirs alone"] += 1
        summaries, titles = (
            self._count(messages, messages.c.summary != ""),
            self._count(sessions, sessions.c.title != ""),
        )
        remover.finish()
        self.counts["summaries"] += summaries - self._count(messages, messages.c.summary != "")
        self.counts["titles"] += titles - self._count(sessions, sessions.c.title != "")
        self.leftovers = remover.leftovers

    def _blank_words(self) -> None:
        begun = self._in(runs.c.authors) & (runs.c.source != "")
        asked = [
            f"run:{run.id}:{n}" for run in self.conn.execute(runs.select().where(begun)) for n in range(run.asked + 1)
        ]
        self._change(runs, begun, input=ERASED, title="", files=(), source="")
        unread = self._in(inputs.c.author) | inputs.c.source.in_(asked)
        self.counts["messages"] += self._delete(inputs, unread)

        said = self._in(messages.c.author) | messages.c.source.in_(asked)
        holders = sa.select(sessions.c.id).where(sessions.c.id.in_(sa.select(messages.c.session_id).where(said)))
        for holder in self.conn.scalars(holders).all():
            self._forget_what_was_made(session_rows.get(self.conn, holder))
        removal.WORDS.remove_all(self.conn, sa.select(messages.c.id).where(said))
        self.counts["messages"] += self._change(messages, said, text=ERASED, source="", files=(), mentions=())

    def _forget_what_was_made(self, session: Session) -> None:
        """Also in its forks."""
        near = removal.beside(session)
        summarised = messages.c.session_id.in_(sa.select(sessions.c.id).where(near)) & (messages.c.summary != "")
        self.counts["summaries"] += self._change(messages, summarised, summary="")
        self.counts["titles"] += self._change(sessions, near & (sessions.c.title != ""), title="")

    def _remove_records(self, credential_prefixes: Iterable[str]) -> None:
        kept, credentials = tables.memories, tables.credentials
        theirs = self._in(kept.c.author) | kept.c.audience.in_([f"person:{each}" for each in self.ids])
        for key in self.conn.scalars(sa.select(kept.c.id).where(theirs)).all():
            memories.remove(self.conn, key)
            self.counts["memories"] += 1
        sealed = sa.or_(sa.false(), *(credentials.c.name.startswith(each) for each in credential_prefixes))
        self.counts["credentials"] = self._delete(credentials, sealed)
        self.counts["jobs and reminders"] = self._delete(tables.jobs, self._in(tables.jobs.c.authors))
        self.counts["ratings"] = self._delete(tables.feedback, self._in(tables.feedback.c.person))
        self.counts["logins"] = self._delete(tables.logins, tables.logins.c.person_id.in_(self.ids))
        self._delete(tables.grants, tables.grants.c.person.in_(self.ids))
        self._delete(tables.chores, self._in(tables.chores.c.person))
        # The web chat's places are named for their people.
        for column in (tables.tallies.c.name, tables.spending.c.scope, inbox.c.place):
            ends = (
                sa.func.substr(column, sa.func.length(column) - len(each)).in_([f" {each}", f":{each}"])
                for each in self.ids
            )
            self._delete(column.table, sa.or_(column.in_(self.ids), *ends))

    def _unname(self) -> None:
        """What stays no longer says who it was."""
        took_part = sa.select(audit.c.prompt_id).where(self._in(audit.c.person))
        asked = self.conn.scalars(sa.select(prompts.c.id).where(prompts.c.id.in_(took_part))).all()
        spellings = sorted(filter(None, {*self.ids, *self.names}), key=len, reverse=True)
        named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, spellings))})(?!\w)")
        # A name can be another's too, so it is only looked for where they took part.
        by_id = sa.or_(*(audit.c.detail.contains(each, autoescape=True) for each in self.ids))
        self._strike(audit.c.detail, named, audit.c.prompt_id.in_(took_part) | by_id)
        for prompt_id in asked:
            markers = self.conn.scalar(sa.select(prompts.c.posts).where(prompts.c.id == prompt_id)) or ()
            self._strike(prompts.c.outcome, named, prompts.c.id == prompt_id)
            for column in (posts.c.text, posts.c.footer):
                self._strike(column, named, posts.c.marker.in_(markers))

        their_places = [f"web:{each}" for each in self.ids] + list(self.ids)
        self._change(audit, audit.c.place.in_(their_places), place="")
        self.counts["names in the audit trail"] = self._change(
            audit, self._in(audit.c.person), person=NOBODY, detail=""
        )
        self.counts["names in usage"] = self._change(usage, usage.c.person.in_(self.ids), person=NOBODY.id)
        for column in (turns.c.requester, posts.c.requester, tables.bindings.c.sole):
            self._change(column.table, column.in_(self.ids), **{column.name: NOBODY.id})
        for column in (*removal.holding(Person), posts.c.notify, tables.projects.c.users):
            for row in self.conn.execute(sa.select(column, *column.table.primary_key).where(self._in(column))).all():
                unnamed = tuple(map(self._unnamed, _several(row[0])))
                self._set(column, row, unnamed if isinstance(row[0], tuple) else unnamed[0])

        for column in removal.holding(Restriction):
            for each in self.ids:
                text = sa.type_coerce(column, sa.Text)
                replaced = sa.func.replace(text, json.dumps(each), json.dumps(NOBODY.id))
                self.conn.execute(column.table.update().where(self._in(column)).values({column: replaced}))

    def _unnamed(self, one: Person | str) -> Person | str:
        if isinstance(one, str):
            return NOBODY.id if one in self.ids else one
        return NOBODY if one.id in self.ids else one

    def _strike(self, column: ColumnElement[str], named: re.Pattern[str], which: ColumnElement[bool]) -> None:
        for row in self.conn.execute(sa.select(column, *column.table.primary_key).where(which)).all():
            if named.search(row[0]):
                self._set(column, row, named.sub("(erased)", row[0]))

    def _in(self, packed: ColumnElement[Any]) -> ColumnElement[bool]:
        """Whether a column of people names them. LIKE would not do: SQLite's ignores case, and ids do not."""
        text = sa.type_coerce(packed, sa.Text)
        return sa.or_(*(sa.func.replace(text, json.dumps(each), "") != text for each in self.ids))

    def _set(self, column: ColumnElement[Any], row: sa.Row[*tuple[Any, ...]], value: object) -> None:
        """`row` is the old value, and then the primary key."""
        this = (key == each for key, each in zip(column.table.primary_key, row[1:], strict=True))
        self._change(column.table, sa.and_(*this), **{column.name: value})

    def _change(self, table: Table, which: ColumnElement[bool], **values: object) -> int:
        return self.conn.execute(table.update().where(which).values(values)).rowcount

    def _count(self, table: Table, which: ColumnElement[bool]) -> int:
        return self.conn.scalar(sa.select(sa.func.count()).select_from(table).where(which)) or 0

    def _delete(self, table: Table, which: ColumnElement[bool]) -> int:
        return self.conn.execute(table.delete().where(which)).rowcount


def _several(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
