"""Opens the configured database, migrated to this release."""

import asyncio
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from storage.database import Database, StorageError
from storage.postgres import Postgres
from storage.sqlite import Sqlite

MIGRATIONS = Path(__file__).parent / "migrations"


async def open_database(data_dir: Path, url: str | None = None) -> Database:
    """SQLite in `data_dir`, or the PostgreSQL that `url` names."""
    file = data_dir / "threadhand.db"
    if url is None:
        target = sa.URL.create("sqlite", database=str(file))
    elif find_spec("psycopg"):
        target = sa.make_url(url).set(drivername="postgresql+psycopg")
    else:
        raise StorageError("PostgreSQL needs the cluster extra: run `pip install '.[cluster]'` in the checkout")
    try:
        await asyncio.to_thread(_migrate, target, data_dir / "migration.lock")
        return Postgres(target) if url else Sqlite(file)
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error


def _migrate(url: sa.URL, lock: Path) -> None:
    known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    with FileLock(lock), sa.create_engine(url, poolclass=sa.NullPool).begin() as conn:
        current = None
        if sa.inspect(conn).has_table("alembic_version"):
            current = conn.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return
        if current and current not in known:
            raise StorageError(f"its schema ({current}) is newer than this release's: upgrade Threadhand")

        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config

        if conn.dialect.name == "sqlite":
            # Python's driver would commit each DDL statement alone, and a crash would leave half a schema.
            conn.exec_driver_sql("BEGIN IMMEDIATE")
        config = Config(attributes={"connection": conn})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
