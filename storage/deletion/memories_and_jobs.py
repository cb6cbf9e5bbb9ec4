"""Deletes the memories and jobs that were made from deleted content. Unlike messages, these outlive their thread."""

import json
from collections.abc import Iterator

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage.deletion.changes import ThreadCleanupQueue
from storage.deletion.threads import ThreadCleaner
from storage.queries import turns as turn_rows
from storage.records import CallState, Job, Thread
from storage.schema.columns import columns_of
from storage.schema.tables import jobs, memories, runs, sessions, turns
from storage.search import fulltext

MAX_MEMORIES = 10_000

_MEMORY_INDEX = fulltext.FullTextIndex("memories")


def remove_memories_and_jobs(conn: Connection, thread: ThreadCleaner, exposures: ThreadCleanupQueue) -> Iterator[str]:
    """Delete the memories and jobs that hold the content, and yield a description of each.

    The threads that have used one of them are added to `exposures`. Only what this thread's own calls made is deleted,
    because another thread may have had the same words from elsewhere.
    """
    yield from _remove_memories(conn, thread, exposures)
    yield from _remove_jobs(conn, thread, exposures)


def remove_memory(conn: Connection, memory_id: int) -> None:
    """Delete a memory and its entry in the search index."""
    conn.execute(memories.delete().where(memories.c.id == memory_id))
    _MEMORY_INDEX.remove(conn, memory_id)


def _remove_memories(conn: Connection, thread: ThreadCleaner, exposures: ThreadCleanupQueue) -> Iterator[str]:
    # A memory is stored in the commit that ends its call, and so has exactly that time.
    times = {changed.ended_at for changed in thread.changed_calls_of("remember")}
    if not times:
        return
    latest = memories.select().where(memories.c.audience.in_(_audiences(thread))).order_by(memories.c.id.desc())
    for memory in conn.execute(latest.limit(MAX_MEMORIES)).all():
        if memory.created_at in times and thread.matcher.is_quoted_in(memory.text):
            remove_memory(conn, memory.id)
            _expose(conn, thread, exposures, _in_audience(memory.audience), memory.created_at)
            yield f"memory {memory.id}"


def _remove_jobs(conn: Connection, thread: ThreadCleaner, exposures: ThreadCleanupQueue) -> Iterator[str]:
    # A job usually repeats the words of the message that asked for it, so only a secret ends a job.
    for job in _jobs_made(conn, thread):
        definition = json.loads(job.settings)
        if any(thread.matcher.has_secret(definition.get(key) or "") for key in ("prompt", "post", "input")):
            conn.execute(jobs.delete().where(jobs.c.name == job.name))
            ran_job = sessions.c.id.in_(sa.select(runs.c.session_id).where(runs.c.origin == f"job:{job.name}"))
            _expose(conn, thread, exposures, ran_job, thread.exposure.since)
            yield "a reminder" if job.session_id else "a job"


def _expose(
    conn: Connection, thread: ThreadCleaner, exposures: ThreadCleanupQueue, condition: ColumnElement[bool], since: float
) -> None:
    """Queue the threads of the sessions that match the condition and have had a turn since a time."""
    used = sessions.c.id.in_(sa.select(turns.c.session_id).where(turns.c.started_at >= since))
    matcher = thread.matcher.without_plain_words
    for row in conn.execute(sa.select(*columns_of(Thread, sessions)).where(condition, used).distinct()).all():
        exposures.add(Thread(*row), since, matcher)


def _jobs_made(conn: Connection, thread: ThreadCleaner) -> Iterator[Job]:
    """Yield the jobs and the reminders that the thread's changed calls may have made."""
    reminding = thread.changed_calls_of("remind")
    scheduling = [changed.call for changed in thread.changed_calls_of("schedule")]
    if not (reminding or scheduling):
        return
    # A result names its job. If an earlier deletion has removed that result, the job's owner and place must do.
    unnamed = [call for call in scheduling if call.state is CallState.DONE and not call.facts.names]
    owners = {turn_rows.get(conn, call.turn_id).requester.id for call in unnamed}
    places = {name for session in thread.sessions for name in session.places}
    for row in conn.execute(sa.select(*columns_of(Job, jobs)).order_by(jobs.c.name)).all():
        job = Job(*row)
        if job.session_id:
            made = bool(reminding) and job.session_id in thread.ids
        else:
            named = any(job.name in call.facts.names for call in scheduling)
            posts_here = json.loads(job.settings).get("deliver_to") in places
            made = bool(job.authors) and (named or (posts_here and job.authors[0].id in owners))
        if made:
            yield job


def _audiences(thread: ThreadCleaner) -> list[str]:
    """Return every audience for which the thread could have stored a memory."""
    address = thread.exposure.thread
    audiences = [f"place:{address.account}:{address.place}"]
    for session in thread.sessions:
        audiences += [f"person:{session.private_to or session.direct_with}", f"project:{session.project}"]
    return audiences


def _in_audience(audience: str) -> ColumnElement[bool]:
    """Match the sessions that are given the memories of an audience."""
    kind, _, name = audience.partition(":")
    if kind == "project":
        return sessions.c.project == name
    if kind == "person":
        return (sessions.c.direct_with == name) | (sessions.c.private_to == name)
    account, _, place = name.partition(":")
    return (sessions.c.account == account) & (sessions.c.place == place)
