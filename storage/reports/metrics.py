"""The queries behind the metrics, mainly how much work is waiting."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import InputMode, PromptState
from storage.schema.tables import chores, inbox, inputs, posts, prompts, runs, turns


@dataclass(frozen=True, slots=True)
class QueueStats:
    """How many items wait in a queue, and since when the oldest has waited."""

    depth: int
    oldest_at: float | None


def _measure(table: sa.Table, since: Any, *where: sa.ColumnElement[bool]) -> Any:
    return sa.select(sa.func.count(), sa.func.min(since)).select_from(table).where(*where)


_QUEUES = {
    "inbox": _measure(inbox, inbox.c.received_at, inbox.c.payload.is_not(None)),
    "inputs": _measure(inputs, inputs.c.created_at, inputs.c.mode != InputMode.CONTEXT),
    "turns": _measure(turns, turns.c.started_at, turns.c.ended_at.is_(None)),
    # A revision has no timestamp, so only a post that has never been shown has an age.
    "outbox": _measure(posts, sa.case((posts.c.shown == 0, posts.c.created_at)), posts.c.shown < posts.c.revision),
    "runs": _measure(runs, runs.c.created_at, runs.c.ended_at.is_(None)),
    "chores": sa.select(sa.func.count(), sa.null()).select_from(chores),
    "prompts": sa.select(sa.func.count(), sa.null()).select_from(prompts).where(prompts.c.state == PromptState.OPEN),
}


def queue_stats(conn: Connection) -> dict[str, QueueStats]:
    """Return the state of each queue by its name."""
    return {name: QueueStats(*conn.execute(query).one()) for name, query in _QUEUES.items()}
