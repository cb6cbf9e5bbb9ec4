"""A database's rows as JSON lines, the same from SQLite and from PostgreSQL.

The tables are reflected, since the schema may be an earlier release's.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.schema import AddConstraint, DropConstraint

from storage import queue, words
from storage.database import StorageError

_BATCH_BYTES = 1_000_000
_NOT_DUMPED = ("handle",)
"""A slash command's response URL lets anyone post for half an hour. Without it, the bot answers in another way."""


def dump(conn: Connection, into: ZipFile) -> None:
    """Of a search index, only which row is filed under which audience. Its terms follow from the row."""
    tables = _tables(conn)
    queries: dict[str, sa.Executable] = {table.name: sa.select(table) for table in tables}
    queries |= {name: sa.text(f"SELECT rowid AS key, audience FROM {name}") for name in _indexes(conn, tables)}
    for name, query in queries.items():
        with into.open(_member(name), "w", force_zip64=True) as lines:
            for row in conn.execute(query, execution_options={"yield_per": 200}):
                values = {key: None if key in _NOT_DUMPED else value for key, value in row._asdict().items()}
                lines.write(json.dumps(values, default=_as_text).encode() + b"\n")


def load(conn: Connection, source: ZipFile) -> None:
    """Into empty tables of the schema that was dumped."""
    tables, on_postgres = _tables(conn), conn.dialect.name == "postgresql"
    # Rows come in any order, so their references are checked at the end.
    references = [each for table in tables for each in table.foreign_key_constraints if on_postgres]
    for each in references:
        conn.execute(DropConstraint(each))
    for table in tables:
        conn.execute(table.delete())  # A migration may have put rows there, which the dump has too.
        binary = [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]
        for rows in _batches(source, table.name):
            decoded = [row | {name: b64decode(row[name]) for name in binary if row[name] is not None} for row in rows]
            conn.execute(table.insert(), decoded)
        if on_postgres and (serial := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            conn.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    for each in references:
        conn.execute(AddConstraint(each))
    if not on_postgres and (broken := conn.exec_driver_sql("PRAGMA foreign_key_check").first()):
        raise StorageError(f"a row of {broken[0]} refers to one of {broken[2]} that is missing")
    for name, table in _indexes(conn, tables).items():
        index = words.Index(table.name)
        for rows in _batches(source, name):
            filed = {row["key"]: row["audience"] for row in rows}
            for key, text in conn.execute(sa.select(table.c.id, table.c.text).where(table.c.id.in_(filed))).all():
                index.file(conn, key, filed[key], text)


def set_aside(conn: Connection, schema: str) -> None:
    """Move our tables into a new schema of PostgreSQL's, with their indexes and sequences."""
    quoted = conn.dialect.identifier_preparer.quote
    conn.execute(sa.schema.CreateSchema(schema))
    for name in sa.inspect(conn).get_table_names():
        if not name.startswith(queue.PREFIX):
            conn.exec_driver_sql(f"ALTER TABLE {quoted(name)} SET SCHEMA {quoted(schema)}")


def _tables(conn: Connection) -> list[sa.Table]:
    found = sa.MetaData()
    found.reflect(conn, only=lambda name, _: not name.startswith(("alembic_version", words.PREFIX, queue.PREFIX)))
    return found.sorted_tables


def _indexes(conn: Connection, tables: list[sa.Table]) -> dict[str, sa.Table]:
    names = sa.inspect(conn).get_table_names()
    return {name: table for table in tables if (name := words.PREFIX + table.name) in names}


def _batches(source: ZipFile, name: str) -> Iterator[list[dict[str, Any]]]:
    with source.open(_member(name)) as file:
        while lines := file.readlines(_BATCH_BYTES):
            yield [json.loads(line) for line in lines]


def _member(table: str) -> str:
    return f"tables/{table}.jsonl"


def _as_text(value: object) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)
