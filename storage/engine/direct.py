"""Opens a connection of its own to the database, for work that is done without a `Database`, such as a backup."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from storage.engine.database import StorageError
from storage.files import owner_only

SQLITE_FILE = "threadhand.db"


def database_url(data_dir: Path, url: str | None) -> sa.URL:
    """Return the URL of the PostgreSQL that `url` names, or else of the SQLite file in `data_dir`."""
    if url is None:
        return sa.URL.create("sqlite", database=str(data_dir / SQLITE_FILE))
    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise StorageError("PostgreSQL needs an extra: `pip install '.[cluster]'`, as docs/install.md#extras says")
    return sa.make_url(url).set(drivername="postgresql+psycopg")


@contextmanager
def transaction(target: sa.URL, *, snapshot: bool = False) -> Iterator[Connection]:
    """Open a transaction that may also change the schema. A `snapshot` sees one moment, and blocks no writer."""
    on_sqlite = target.drivername == "sqlite"
    level = "REPEATABLE READ" if snapshot and not on_sqlite else None
    if on_sqlite:
        # SQLite gives its journal files the mode of the database file. If creating the file fails, SQLite reports the
        # reason itself.
        with suppress(OSError):
            owner_only.create(Path(target.database or ""))
    try:
        with sa.create_engine(target, poolclass=sa.NullPool, isolation_level=level).begin() as conn:
            if on_sqlite:
                # Python's driver would commit each DDL statement alone, and a crash would leave half a schema.
                conn.exec_driver_sql("BEGIN" if snapshot else "BEGIN IMMEDIATE")
            yield conn
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error
