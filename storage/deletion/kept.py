"""Deletes the memories and the jobs that were made of some deleted content. These outlast their thread."""

import json
from collections.abc import Iterator

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage import jobs, memories
from storage import turns as turn_rows
from storage.columns import columns_of
from storage.deletion.changes import Exposures
from storage.deletion.markers import REMOVED
from storage.deletion.threads import ThreadCleaner
from storage.memories import Memory
from storage.records import Job, Thread
from storage.tables import runs, sessions, turns

MOST_MEMORIES = 10_000


def remove_kept(conn: Connection, thread: ThreadCleaner, exposures: Exposures) -> Iterator[str]:
    """Gives words for each that is deleted. The threads that have used one are added to the exposures.

    Only what this thread's own calls have made can go, since others may have had the same words from elsewhere.
    """
    telltales, since = thread.telltales.quotes, thread.exposure.since

    def expose(which: ColumnElement[bool], since: float) -> None:
        used = sessions.c.id.in_(sa.select(turns.c.session_id).where(turns.c.started_at >= since))
        for row in conn.execute(sa.select(*columns_of(Thread, sessions)).where(which, used).distinct()).all():
            exposures.add(Thread(*row), since, telltales)

    # A memory is stored in the commit that ends its call, and so has that very time.
    kept_at = {each.ended_at for each in thread.changed_calls_of("remember")}
    for memory in memories.latest(conn, _audiences(thread), MOST_MEMORIES) if kept_at else ():
        if memory.created_at in kept_at and telltales.is_quoted_in(memory.text):
            memories.remove(conn, memory.id)
            expose(_told_of(memory), memory.created_at)
            yield f"memory {memory.id}"
    # A job's words are usually those of the message that asked for it, so only a secret ends a job.
    for job in _jobs_made(conn, thread):
        work = json.loads(job.settings)
        if any(telltales.has_secret(work.get(key) or "") for key in ("prompt", "post", "input")):
            jobs.remove(conn, job.name)
            expose(sessions.c.id.in_(sa.select(runs.c.session_id).where(runs.c.origin == f"job:{job.name}")), since)
            yield "a reminder" if job.session_id else "a job"


def _jobs_made(conn: Connection, thread: ThreadCleaner) -> Iterator[Job]:
    """The jobs and the reminders that the thread's changed calls may have made."""
    reminded, scheduling = thread.changed_calls_of("remind"), thread.changed_calls_of("schedule")
    results = [each.call.result for each in scheduling]
    # A result names its job. Where an earlier deletion has removed that result, its person and its place must do.
    owners = {turn_rows.get(conn, each.call.turn_id).requester.id for each in scheduling if each.call.result == REMOVED}
    places = {name for each in thread.sessions for name in each.places}
    for job in jobs.every(conn) if reminded or scheduling else ():
        if job.session_id:
            made = bool(reminded) and job.session_id in thread.ids
        else:
            named = any(f" {job.name}:" in each for each in results)
            here = json.loads(job.settings).get("deliver_to") in places
            made = bool(job.authors) and (named or (here and job.authors[0].id in owners))
        if made:
            yield job


def _audiences(thread: ThreadCleaner) -> list[str]:
    place = f"place:{thread.exposure.thread.account}:{thread.exposure.thread.place}"
    own = (
        name
        for each in thread.sessions
        for name in (f"person:{each.private_to or each.direct_with}", f"project:{each.project}")
    )
    return [place, *own]


def _told_of(memory: Memory) -> ColumnElement[bool]:
    """The sessions of the memory's audience."""
    kind, _, name = memory.audience.partition(":")
    if kind == "project":
        return sessions.c.project == name
    if kind == "person":
        return (sessions.c.direct_with == name) | (sessions.c.private_to == name)
    account, _, place = name.partition(":")
    return (sessions.c.account == account) & (sessions.c.place == place)
