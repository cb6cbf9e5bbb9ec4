"""Gets deleted rows out of SQLite's write-ahead log, which holds old pages until they are written over."""

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from storage.database import StorageError

WAIT_SECONDS = 0.2
"""Writers wait while this waits for readers."""


def empty_log(target: sa.URL) -> bool:
    """False if a reader was in the way."""
    if target.drivername != "sqlite":
        return True
    engine = sa.create_engine(target, poolclass=sa.NullPool, connect_args={"timeout": WAIT_SECONDS})
    try:
        with engine.connect() as conn:
            return not conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error
