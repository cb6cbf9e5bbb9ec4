"""Record where content came from, and give approvals for a session a scope and an end."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
UNKNOWN = "?"
"""Stands for the account in a copy whose messages were not recorded."""


def upgrade() -> None:
    for table, column in (("inputs", "origin"), ("messages", "origin"), ("messages", "summary_origin")):
        op.add_column(table, sa.Column(column, sa.Text(), nullable=False, server_default="[]"))
    op.add_column("calls", sa.Column("origin", sa.Text(), nullable=False, server_default="[]"))
    op.add_column("messages", sa.Column("posted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("sessions", sa.Column("deletions", sa.Integer(), nullable=False, server_default="0"))
    for column in ("scope", "covers"):
        op.add_column("prompts", sa.Column(column, sa.Text(), nullable=False, server_default=""))
    with_files = sa.text("files <> '[]'")
    op.create_index("messages_with_files", "messages", ["id"], sqlite_where=with_files, postgresql_where=with_files)
    op.create_table("purges", sa.Column("id", SERIAL, primary_key=True), sa.Column("work", sa.Text(), nullable=False))
    _end_grants()
    _create_copies()
    _restrict_to_requesters()
    _restrict_summaries()


def _end_grants() -> None:
    """The rows stay, with no scope and a time that has passed, so they cover no call."""
    kept = op.get_bind().execute(sa.text("SELECT * FROM grants")).mappings().all()
    op.drop_table("grants")
    grants = op.create_table(
        "grants",
        sa.Column("session_id", sa.Text(), sa.ForeignKey("sessions.id"), primary_key=True),
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("tool", "person", "rule", "scope")),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.bulk_insert(grants, [{**row, "scope": "", "expires_at": 0} for row in kept])


def _create_copies() -> None:
    """Which messages an old result copied is not known. Such a result is listed, so that deletions search it."""
    texts = ("account", "place", "root", "message", "author", "mark", "blob")
    op.create_table(
        "copies",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("session_id", sa.Text(), sa.ForeignKey("sessions.id"), nullable=False),
        sa.Column("call_id", SERIAL, sa.ForeignKey("calls.id")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_index("copies_of_message", "copies", ["account", "place", "message"])
    op.create_index("copies_of_session", "copies", ["session_id"])
    op.create_index("copies_of_call", "copies", ["call_id"])
    insert = f"INSERT INTO copies (session_id, call_id, at, {', '.join(texts)})"
    unknown = f"'{UNKNOWN}', '', '', '', '', '', ''"
    op.execute(
        f"{insert} SELECT turns.session_id, calls.id, turns.started_at, {unknown}"
        " FROM calls JOIN turns ON turns.id = calls.turn_id"
        " WHERE calls.tool IN ('read_channel', 'search_messages', 'search_history')"
    )
    op.execute(
        f"{insert} SELECT session_id, NULL, min(created_at), {unknown} FROM messages"
        " WHERE author LIKE '%\"tool:%' AND text LIKE 'The thread of %' GROUP BY session_id"
    )


def _restrict_to_requesters() -> None:
    """Nobody knows whose rights an old result needed, so what no thread showed is for its turn's requester alone."""
    conn = op.get_bind()
    conn.execute(
        sa.text(
            "UPDATE messages SET posted = true WHERE role = 'assistant' AND session_id NOT LIKE '%.%'"
            " AND NOT (turn_id IN (SELECT id FROM turns WHERE quiet) AND id IN (SELECT message_id FROM calls))"
        )
    )
    theirs = "turn_id IN (SELECT id FROM turns WHERE requester = :person)"
    unshown = "(role = 'assistant' OR author LIKE '%\"tool:%' OR session_id LIKE '%.%')"
    for person in conn.scalars(sa.text("SELECT DISTINCT requester FROM turns")).all():
        values = {"person": person, "origin": _owned_by(person)}
        conn.execute(sa.text(f"UPDATE calls SET origin = :origin WHERE {theirs}"), values)
        conn.execute(sa.text(f"UPDATE messages SET origin = :origin WHERE {theirs} AND {unshown}"), values)
    # A subagent's report can join another person's turn.
    for table in ("messages", "inputs"):
        reports = sa.text(f"SELECT id, behalf FROM {table} WHERE author LIKE '%\"subagent:%' AND behalf <> '[]'")
        for key, behalf in conn.execute(reports).all():
            values = {"key": key, "origin": _owned_by(json.loads(behalf)[0]["id"])}
            conn.execute(sa.text(f"UPDATE {table} SET origin = :origin WHERE id = :key"), values)


def _restrict_summaries() -> None:
    """An old summary may hold the results of everyone who had a call made in its thread."""
    conn, thread = op.get_bind(), "sessions.account, sessions.place, sessions.root"
    summaries = f"SELECT messages.id, {thread} FROM messages JOIN sessions ON sessions.id = session_id"
    callers = (
        f"SELECT DISTINCT requester, {thread} FROM turns JOIN sessions ON sessions.id = session_id"
        " WHERE turns.id IN (SELECT turn_id FROM calls) ORDER BY requester"
    )
    people = defaultdict(list)
    for person, *where in conn.execute(sa.text(callers)):
        people[tuple(where)].append(person)
    for key, *where in conn.execute(sa.text(f"{summaries} WHERE summary <> ''")).all():
        values = {"key": key, "origin": _owned_by(*people[tuple(where)])}
        conn.execute(sa.text("UPDATE messages SET summary_origin = :origin WHERE id = :key"), values)


def _owned_by(*people: str) -> str:
    return json.dumps([{"owners": [person], "project": "", "rights": []} for person in people])
