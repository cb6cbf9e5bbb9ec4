"""Finds the copies of its data that the bot has set aside before a restore or a migration."""

from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

REPLACED_PREFIX = "replaced_"
"""Starts the name of a folder or a PostgreSQL schema that holds data which was set aside."""


def has_older_copies(conn: Connection, data_dir: Path) -> bool:
    return bool(replaced_folders(data_dir) or migration_backups(data_dir) or replaced_schemas(conn))


def replaced_folders(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob(f"{REPLACED_PREFIX}*"))


def replaced_schemas(conn: Connection) -> list[str]:
    if conn.dialect.name != "postgresql":
        return []
    return [name for name in sa.inspect(conn).get_schema_names() if name.startswith(REPLACED_PREFIX)]


def migration_backups(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob("backups/schema-*.zip"))
