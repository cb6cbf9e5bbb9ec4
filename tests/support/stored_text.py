"""Finds where a text is still stored."""

import subprocess
from zipfile import ZipFile

import sqlalchemy as sa

from bot.data.backup import database_of
from storage.engine import direct


def traces(config, text):
    """The files in the data folder, the members of its archives and the tables of PostgreSQL that hold the text.

    The search index holds words in lower case, so case is ignored.
    """
    found = [name for file in sorted(config.data_dir.rglob("*")) if file.is_file() for name in in_file(file, text)]
    if config.settings.database:
        with direct.transaction(database_of(config), snapshot=True) as conn:
            schemas = set(sa.inspect(conn).get_schema_names()) - {"information_schema"}
            tables = [f"{schema}.{name}" for schema in schemas for name in sa.inspect(conn).get_table_names(schema)]
            holds = "SELECT count(*) FROM {} AS row WHERE strpos(lower(CAST(row AS text)), :text) > 0"
            found += [each for each in tables if conn.scalar(sa.text(holds.format(each)), {"text": text.lower()})]
    return found


def in_file(file, text):
    wanted = text.lower().encode()
    try:
        if file.suffix == ".zip":
            with ZipFile(file) as source:
                return [f"{file.name}:{each}" for each in source.namelist() if wanted in source.read(each).lower()]
        return [str(file)] if wanted in file.name.lower().encode() or wanted in read_elsewhere(file).lower() else []
    except FileNotFoundError:
        return []


def read_elsewhere(file):
    """Closing a database's file in this process would drop the locks that SQLite holds on it."""
    if ".db" not in file.name:
        return file.read_bytes()
    return subprocess.run(["cat", file], capture_output=True, check=False).stdout
