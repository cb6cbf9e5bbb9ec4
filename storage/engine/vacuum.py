"""Removes deleted rows from the database's own files, which keep old pages until those are overwritten."""

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from storage.engine.database import StorageError

WAIT_SECONDS = 0.2
"""How long to wait for readers. It is short, because writers are blocked meanwhile."""


def truncate_write_ahead_log(target: sa.URL) -> bool:
    """Empty the write-ahead log. Return False if a reader prevented that. On PostgreSQL, do nothing."""
    if target.drivername != "sqlite":
        return True
    engine = sa.create_engine(target, poolclass=sa.NullPool, connect_args={"timeout": WAIT_SECONDS})
    try:
        with engine.connect() as conn:
            return not conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error


def compact(target: sa.URL) -> None:
    """Run VACUUM. SQLite rewrites its file without the deleted content, and PostgreSQL frees the space for reuse."""
    try:
        with sa.create_engine(target, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as conn:
            conn.exec_driver_sql("VACUUM")
            if conn.dialect.name == "sqlite":
                conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    except DBAPIError as error:
        raise StorageError(f"the rows are deleted, but VACUUM failed: {error.orig}") from error
