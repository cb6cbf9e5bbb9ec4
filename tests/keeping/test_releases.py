"""What each release stored opens whole, and its work goes on. The files in `releases` are never changed."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import asdict
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from bot.data.backup import back_up, database_of
from bot.data.restore import restore_backup
from bot.runtime.database import open_storage
from storage.cluster import queue
from storage.engine import direct, migrate
from storage.schema import tables
from storage.search import fulltext
from tests.support.fakes.model import Say, Use
from tests.support.fakes.slack_api import Message
from tests.support.releases import RELEASES, RULES, put_in_place
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated
KEPT = sorted(each.name for each in RELEASES.glob("*"))
GREETING = "**greeting**\n\nHappy new year!"
DM = {"channel": "DUANA"}
USES = {
    "pay Ben": Use("pay", whom="Ben"),
    "every new year": Use("schedule", name="greeting", prompt="Greet the team.", cron="0 9 1 1 *"),
    "note this": Use("remember", text="Ana's team ships on Thursdays."),
    "what did I say": Use("search_history", query="pelican"),
}


def script(heard):
    if heard.is_task:
        return Say("They spoke of a bird." if "summar" in heard.system.lower() else "Birds")
    if heard.messages[-1]["role"] == "tool":
        return Say(f"Result: {heard.last[:200]}")
    if "Greet the team." in heard.last:
        return Say("Happy new year!")
    return Say(next((use for words, use in USES.items() if words in heard.last), "Noted."))


@pytest.fixture
def config(site, model, database_url):
    model.script = script
    return site.config(database=database_url, rules=RULES)


def rows_of(config):
    """Each table's rows, whatever its schema."""
    with direct.transaction(database_of(config)) as conn:
        (schema := sa.MetaData()).reflect(conn, only=lambda name, _: is_ours(name))
        return {name: [row._asdict() for row in conn.execute(each.select())] for name, each in schema.tables.items()}


def is_ours(name):
    return not (name or "").startswith((fulltext.TABLE_PREFIX, queue.TABLE_PREFIX, "alembic_"))


async def carry_on(site, config, said):
    """`said` is the file of what Slack held at the time."""
    slack, model = site.slack, site.model
    slack.messages += [Message(**each) for each in json.loads(said.read_text())]
    prompt = slack.prompt()
    async with site.serving(config) as app:
        await app.idle()
        await slack.click(prompt, "Approve", user="UBEN")
        await slack.click(prompt, "Approve")
        await app.idle()
        assert slack.whispered("UBEN") and prompt.footer == "Approved by Ana."
        assert site.paid == ["Ben"] and slack.finals(prompt.thread)[-1] == "Result: paid"

        await site.say("what did I say?", **DM)
        heard = next(each for each in reversed(model.heard) if not each.is_task)
        assert "They spoke of a bird." in heard.said and "pelican" not in heard.said
        assert "The pelican is naïve" in heard.results[-1] and "ships on Thursdays" in json.dumps(heard.messages)

        greeted = slack.finals().count(GREETING)
        await site.say("!jobs run greeting")
        await until(lambda: slack.finals().count(GREETING) > greeted)


@pytest.mark.parametrize("release", KEPT)
async def test_its_database_is_migrated_whole(site, config, database_url, release):
    file = RELEASES / release / ("postgresql.zip" if database_url else "sqlite.zip")
    put_in_place(file, config, database_url)
    before = rows_of(config)
    assert all(before[name] for name in ("prompts", "jobs", "messages", "memories"))

    await (await open_storage(config)).close()
    after = rows_of(config)
    # A migration that moves or rewrites a column must follow it here.
    for table, rows in before.items():
        for row in rows:
            assert any(row.items() <= each.items() for each in after[table]), (table, row)
    with direct.transaction(database_of(config)) as conn:
        context = MigrationContext.configure(conn, opts={"include_name": lambda name, *_: is_ours(name)})
        assert compare_metadata(context, tables.metadata) == []
    await carry_on(site, config, file.with_suffix(".json"))


@pytest.mark.parametrize("release", KEPT)
async def test_its_backup_is_restored(site, config, release):
    await site.aside(restore_backup, config, RELEASES / release / "backup.zip", replace=False)
    await carry_on(site, config, RELEASES / release / "sqlite.json")


async def test_the_present_schema_is_kept(site, config, database_url, request):
    folder = RELEASES / max(migrate.revisions())
    file = folder / ("postgresql.zip" if database_url else "sqlite.zip")
    if os.environ.get("KEEP_RELEASE") and not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        await live_a_little(site, config)
        with ZipFile(file, "w", ZIP_DEFLATED) as into:
            if database_url:
                into.writestr("dump.sql", dump(request.getfixturevalue("new_postgres_database"), database_url))
            else:
                with closing(sqlite3.connect(database := config.data_dir / direct.SQLITE_FILE)) as conn:
                    conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                into.write(database, database.name)
                back_up(config, folder / "backup.zip")
        messages = [asdict(each) for each in site.slack.messages]
        file.with_suffix(".json").write_text(json.dumps(messages, indent=1) + "\n")
    assert file.exists(), "make it with: KEEP_RELEASE=1 make test ARGS=tests/keeping/test_releases.py"


async def live_a_little(site, config):
    async with site.serving(config):
        for text in ("The pelican is naïve 🦤", "note this", "thanks", "!compact"):
            await site.say(text, **DM)
        await site.say("greet us every new year")
        await site.say("pay Ben")


def dump(server, url):
    command = [server.programs / "pg_dump", "--inserts", "--no-owner", "--no-comments", url]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith(("\\", "--")))
