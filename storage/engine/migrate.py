"""Finds out which schema a database has, and migrates it to this release's schema."""

import ast
import threading
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from storage import migrations
from storage.engine import direct
from storage.engine.database import StorageError

_ALEMBIC_LOCK = threading.Lock()
"""Alembic keeps the running migration's connection in a global, so two threads would use each other's."""
MIGRATIONS = Path(migrations.__file__).parent


def revisions() -> dict[str, Path]:
    """Return the file of each migration by its revision number, oldest first."""
    return {path.name.partition("_")[0]: path for path in sorted((MIGRATIONS / "versions").glob("[0-9]*.py"))}


def revision_of(conn: Connection) -> str | None:
    """Return the database's schema revision, or None if the database was never used."""
    if not sa.inspect(conn).has_table("alembic_version"):
        return None
    return conn.execute(sa.text("SELECT version_num FROM alembic_version")).scalar_one_or_none()


def describe_mismatch(conn: Connection) -> str | None:
    """Return a sentence if the schema is not this release's.

    Another process may have migrated it since this process started.
    """
    found, expected = revision_of(conn), max(revisions())
    return None if found == expected else f"the schema is {found or 'missing'}, and this release needs {expected}"


def current_revision(target: sa.URL) -> str | None:
    """Return the schema revision, or None if there is no database.

    Raises `StorageError` if it is newer than this release.
    """
    if target.drivername == "sqlite" and not Path(target.database or "").exists():
        return None
    with direct.transaction(target, snapshot=True) as conn:
        revision = revision_of(conn)
    if revision and revision not in revisions():
        raise StorageError(
            f"its schema ({revision}) is newer than this release's, so it was left untouched: "
            "upgrade Threadhand, or go back as docs/data.md says"
        )
    return revision


def pending_migrations(data_dir: Path, url: str | None) -> list[str]:
    """Return a line for each migration that is due. None is due if there is no database yet.

    Raises `StorageError` if the database is unreachable or newer than this release.
    """
    revision = current_revision(direct.database_url(data_dir, url))
    due = {number: file for number, file in revisions().items() if revision and number > revision}
    return [f"{number}: {_summary_of(file)}" for number, file in due.items()]


def upgrade(conn: Connection, to: str = "head") -> None:
    """Run the migrations up to the revision `to`."""
    # Alembic is slow to import, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, to)


def _summary_of(migration: Path) -> str:
    return (ast.get_docstring(ast.parse(migration.read_bytes())) or migration.stem).partition("\n")[0]
