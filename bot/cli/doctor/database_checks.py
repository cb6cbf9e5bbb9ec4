"""Checks the data folder, the database and the age of its last backup. It creates and migrates nothing."""

import asyncio
import os
import time

from agent.util.durations import format_duration
from agent.util.formatting import one_line
from bot.config.base import Config
from bot.runtime.findings import Check, DoctorFinding, fault, ok, warning
from storage.engine import direct, migrate
from storage.engine.database import StorageError
from storage.queries import backups

_HOW_TO_BACK_UP = "Run `threadhand backup FILE`."


async def check_database(config: Config) -> Check:
    nearest_existing = next(path for path in (config.data_dir, *config.data_dir.parents) if os.path.lexists(path))
    if not (nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK | os.X_OK)):
        yield fault(f"can't write to {config.data_dir}", "Run this as the bot's user, or set another data_dir.")
        return
    try:
        for finding in await asyncio.to_thread(_inspect_database, config):
            yield finding
    except (StorageError, ValueError) as error:
        cause = one_line(str(error), 300)
        fix = "Check `database` in the config, and its server." if config.settings.database else ""
        yield fault(f"the database can't be used: {cause}", fix)


def _inspect_database(config: Config) -> list[DoctorFinding]:
    url = config.settings.database.get_secret_value() if config.settings.database else None
    file = config.data_dir / direct.SQLITE_FILE
    if not url and not file.exists():
        return [ok(f"the first start will create {file}")]
    pending_migrations = migrate.pending_migrations(config.data_dir, url)
    with direct.transaction(direct.database_url(config.data_dir, url), snapshot=True) as conn:
        if not migrate.revision_of(conn):
            return [ok("the database is empty, and the first start will set it up")]
        if pending_migrations:
            return [
                warning(f"the next start will upgrade the database: {migration}") for migration in pending_migrations
            ]
        last = backups.last_backup_at(conn)
    return [ok(f"{'PostgreSQL' if url else file} is up to date"), _check_backup(last, config.settings.backup.max_age)]


def _check_backup(last: float | None, max_age: float | None) -> DoctorFinding:
    if last is None:
        return warning("no backup has been made", _HOW_TO_BACK_UP)
    age = max(0, time.time() - last)
    message = f"the last backup is {format_duration(round(age))} old"
    if max_age and age > max_age:
        return warning(f"{message}, which is over backup.max_age", _HOW_TO_BACK_UP)
    return ok(message)
