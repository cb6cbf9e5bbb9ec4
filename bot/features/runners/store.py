"""Queries for the table `runner_sessions`, which links each of the bot's sessions to its runner's own session."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.schema.columns import columns_of, values_of
from storage.schema.tables import runner_sessions


@dataclass(frozen=True, slots=True, kw_only=True)
class RunnerSession:
    """The ACP session that a runner keeps for one of the bot's sessions, and how much it has been sent."""

    session_id: str
    runner: str
    """The agent's name."""
    their_id: str
    """The runner's id for its session."""
    folder: str
    heard_to: int
    """The id of the last message at the time when the runner's latest request was sent."""
    offers: str = ""
    """The names of the runner's own commands, separated by spaces."""


def get(conn: Connection, session_id: str) -> RunnerSession | None:
    query = sa.select(*columns_of(RunnerSession, runner_sessions)).where(runner_sessions.c.session_id == session_id)
    row = conn.execute(query).mappings().first()
    return RunnerSession(**row) if row else None


def save(conn: Connection, record: RunnerSession) -> None:
    """Insert or replace the record. The caller must hold the session's lock."""
    conn.execute(runner_sessions.delete().where(runner_sessions.c.session_id == record.session_id))
    conn.execute(runner_sessions.insert(), values_of(record))
