"""Removes deleted rows from the database's own files, which keep old pages until those are overwritten."""

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from storage.engine.database import StorageError

WAIT_SECONDS = 0.2
"""How long to wait for readers. It is short, because writers are blocked meanwhile."""
QUICK_REWRITE_BYTES = 50_000_000
"""The largest SQLite database that is rewritten while the bot runs. Writers wait meanwhile, and so does each ack."""


def rewrite_if_small(target: sa.URL) -> None:
    """Rewrite a small SQLite database with VACUUM. On a large one, or on PostgreSQL, do nothing.

    `secure_delete` overwrites a deleted row. But when SQLite has moved that row between pages earlier, the old copy can
    remain in the unused space of a page, and only a rewrite removes it.
    """
    if target.drivername != "sqlite":
        return
    try:
        with sa.create_engine(target, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as conn:
            size = conn.exec_driver_sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            if size.scalar_one() <= QUICK_REWRITE_BYTES:
                conn.exec_driver_sql("VACUUM")
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error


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
