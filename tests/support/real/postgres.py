"""A throwaway PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import psycopg

from storage.engine import direct, migrate
from tests.support.real.programs import require
from tests.support.waiting import free_port


@contextmanager
def postgres(durable=False):
    """Yields a function that makes a database and returns its URL. Its `restart` restarts the server."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    programs = require("initdb", package="postgresql", folders=debian).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    port, numbers, made = free_port(), count(), []
    url = f"postgresql://tests@127.0.0.1:{port}"

    def connected():
        return psycopg.connect(f"{url}/postgres", autocommit=True)

    def new_database(migrated=False):
        name, source = f"test{next(numbers)}", template() if migrated else "template1"
        with connected() as conn:
            past_the_log = "STRATEGY FILE_COPY" if conn.info.server_version >= 150000 else ""
            conn.execute(f"CREATE DATABASE {name} TEMPLATE {source} {past_the_log}")
        made.append(name)
        return f"{url}/{name}"

    def drop_all():
        with connected() as conn:
            while made:
                conn.execute(f"DROP DATABASE IF EXISTS {made.pop()} WITH (FORCE)")

    @cache
    def template():
        with direct.transaction(direct.database_url(Path(), new_database())) as conn:
            migrate.upgrade(conn)
        return made.pop()

    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        options = ("-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}{'' if durable else ' -F'}", "-w")

        def restart(how="immediate", pause=0):
            run("pg_ctl", "-m", how, "stop")
            time.sleep(pause)
            run("pg_ctl", *options, "start")

        new_database.restart, new_database.drop_all, new_database.programs = restart, drop_all, programs
        run("pg_ctl", *options, "start")
        try:
            yield new_database
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
