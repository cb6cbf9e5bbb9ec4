"""Dumps and loads a database's rows as JSON lines, in the same format for SQLite and PostgreSQL.

The tables are read by reflection, because the schema may be that of an earlier release.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.schema import AddConstraint, DropConstraint

from storage.cluster import queue
from storage.engine.database import StorageError
from storage.search import fulltext

_BATCH_BYTES = 1_000_000
_NOT_DUMPED = ("handle",)
"""Columns that are dumped as null.

A `handle` can be a slash command's response URL, which lets anyone post for half an hour. Without the URL, the bot
answers in another way.
"""


def dump(conn: Connection, into: ZipFile) -> None:
    """Write every table to the archive.

    Of a search index, only each row's audience is written, since the terms follow from the row.
    """
    tables = _tables(conn)
    queries: dict[str, sa.Executable] = {table.name: sa.select(table) for table in tables}
    queries |= {name: sa.text(f"SELECT rowid AS key, audience FROM {name}") for name in _indexes(conn, tables)}
    for name, query in queries.items():
        with into.open(_member(name), "w", force_zip64=True) as lines:
            for row in conn.execute(query, execution_options={"yield_per": 200}):
                values = {key: None if key in _NOT_DUMPED else value for key, value in row._asdict().items()}
                lines.write(json.dumps(values, default=_as_text).encode() + b"\n")


def load(conn: Connection, source: ZipFile) -> None:
    """Load a dump into empty tables that have the schema of the dump."""
    tables = _tables(conn)
    on_postgres = conn.dialect.name == "postgresql"
    # Rows come in any order, so foreign keys are checked at the end.
    foreign_keys = [key for table in tables for key in table.foreign_key_constraints] if on_postgres else []
    for key in foreign_keys:
        conn.execute(DropConstraint(key))
    for table in tables:
        _load_table(conn, source, table)
    for key in foreign_keys:
        conn.execute(AddConstraint(key))
    if not on_postgres and (broken := conn.exec_driver_sql("PRAGMA foreign_key_check").first()):
        raise StorageError(f"a row of {broken[0]} refers to one of {broken[2]} that is missing")
    for name, table in _indexes(conn, tables).items():
        _rebuild_index(conn, source, name, table)


def _load_table(conn: Connection, source: ZipFile, table: sa.Table) -> None:
    conn.execute(table.delete())  # A migration may have inserted rows that the dump has too.
    binary = [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]
    for rows in _batches(source, table.name):
        decoded = [row | {name: b64decode(row[name]) for name in binary if row[name] is not None} for row in rows]
        conn.execute(table.insert(), decoded)
    serial = table.autoincrement_column
    if conn.dialect.name == "postgresql" and serial is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        conn.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def _rebuild_index(conn: Connection, source: ZipFile, name: str, table: sa.Table) -> None:
    index = fulltext.FullTextIndex(table.name)
    for rows in _batches(source, name):
        audiences = {row["key"]: row["audience"] for row in rows}
        for key, text in conn.execute(sa.select(table.c.id, table.c.text).where(table.c.id.in_(audiences))).all():
            index.add_with_token(conn, key, audiences[key], text)


def set_aside(conn: Connection, schema: str) -> None:
    """Move Threadhand's tables into a new PostgreSQL schema, with their indexes and sequences."""
    quoted = conn.dialect.identifier_preparer.quote
    conn.execute(sa.schema.CreateSchema(schema))
    for name in sa.inspect(conn).get_table_names():
        if not name.startswith(queue.TABLE_PREFIX):
            conn.exec_driver_sql(f"ALTER TABLE {quoted(name)} SET SCHEMA {quoted(schema)}")


def _tables(conn: Connection) -> list[sa.Table]:
    found = sa.MetaData()
    found.reflect(
        conn, only=lambda name, _: not name.startswith(("alembic_version", fulltext.TABLE_PREFIX, queue.TABLE_PREFIX))
    )
    return found.sorted_tables


def _indexes(conn: Connection, tables: list[sa.Table]) -> dict[str, sa.Table]:
    """Return the name of each search index, with the table that it covers."""
    names = sa.inspect(conn).get_table_names()
    return {name: table for table in tables if (name := fulltext.TABLE_PREFIX + table.name) in names}


def _batches(source: ZipFile, name: str) -> Iterator[list[dict[str, Any]]]:
    with source.open(_member(name)) as file:
        while lines := file.readlines(_BATCH_BYTES):
            yield [json.loads(line) for line in lines]


def _member(table: str) -> str:
    return f"tables/{table}.jsonl"


def _as_text(value: object) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)
