"""What is read for each message, or every few seconds, takes no more steps when much is stored."""

import time

from storage.open import open_database
from storage.queries import chores, inbox, inputs, messages, outbox, runs, sessions, turns
from storage.records import (
    Message,
    MessageRole,
    OutboxEntry,
    Person,
    PostContent,
    PostKind,
    Run,
    RunState,
    Thread,
    Turn,
)

ANA, NOW = Person("slack:UANA", "Ana"), time.time()
QUERIES = [
    (sessions.due, ["slack", "web"], NOW),
    (sessions.count_due, NOW),
    (sessions.wake_times, "slack"),
    (sessions.recent_threads, "slack", NOW - 60, 50),
    (sessions.in_thread, Thread("slack", "C1", "5")),
    (chores.waiting, ["slack", "web"], 5),
    (runs.due_times, ["slack", "web"]),
    (runs.unfinished_in, "slack", "C1"),
    (runs.from_source, "slack", "C1", "5"),
    (turns.active_in, "slack", "C1"),
    (inputs.requesters_in, "slack", "C1"),
    (inputs.from_source, "slack", "C1", "5"),
    (messages.from_source, "slack", "C1", "5"),
    (inbox.unhandled, "slack"),
    (inbox.unhandled_before, "slack", "C1", 10**6),
    (outbox.due, "slack"),
    (outbox.turn_of_message, "slack", "C1", "5"),
    (outbox.prompts_shown_in, Thread("slack", "C1", "5")),
]


def add_finished_turns(conn, numbers):
    for key in map(str, numbers):
        inbox.add(conn, inbox.InboxKey("slack", "C1", key, "message"), None, 0)
        session = sessions.create(conn, thread := Thread("slack", "C1", key), 0)
        turns.add(conn, Turn(key, session.id, (ANA,), key, 0, ended_at=1))
        messages.add(conn, session.id, Message(0, MessageRole.REQUEST, ANA, "Hello", 0, key, turn_id=key))
        outbox.add(conn, post := OutboxEntry(key, thread, PostKind.REPLY, PostContent("Hello"), 0, session.id))
        outbox.mark_shown(conn, post)
        runs.add(conn, Run(0, "job:daily", "slack", 0, state=RunState.DONE, session_id=session.id, ended_at=1))


def steps(conn, query, *arguments):
    taken, driver = [], conn.connection.driver_connection
    driver.set_progress_handler(lambda: taken.append(1), 1)
    query(conn, *arguments)
    driver.set_progress_handler(None, 0)
    return len(taken)


async def test_the_frequent_queries_do_not_read_what_is_over(tmp_path):
    db = await open_database(tmp_path)
    await db.write(add_finished_turns, range(10))
    few = [await db.write(steps, *query) for query in QUERIES]
    await db.write(add_finished_turns, range(10, 500))
    many = [await db.write(steps, *query) for query in QUERIES]
    await db.close()
    assert not [query.__name__ for (query, *_), a, b in zip(QUERIES, few, many, strict=True) if b > a + 50]
