"""Retention by age, and the erasure of one person."""

import time

import pytest
from mcp.client.oauth import StoreKey
from pydantic import ValidationError

from bot.config.data_settings import RetentionSettings
from bot.data import prune
from bot.data.backup import database_of
from bot.data.erase import erase_person
from bot.features.automation.jobs import store as jobs_store
from bot.features.memory import store as memory_store
from storage.engine import direct, migrate
from storage.queries import audit, backups, credentials, logins, messages
from storage.records import Job, Person, StoredFile
from storage.schema import tables

pytestmark = pytest.mark.unmigrated
DAY = 86400
ANA, BEN = Person("slack:UANA", "Ana"), Person("slack:UBEN", "Ben")


def everything(config):
    with direct.transaction(database_of(config)) as conn:
        return {table.name: conn.execute(table.select()).all() for table in tables.metadata.sorted_tables}


def attach(conn, text, key):
    said = tables.messages.c.text == text
    conn.execute(tables.messages.update().where(said).values(files=(StoredFile("a.txt", blob=key),)))


async def test_idle_sessions_go_with_all_that_hangs_on_them_and_unfinished_ones_stay(site, slack, database_url):
    rules = [{"tools": ["pay"], "arguments": {"whom": "Ben"}, "action": "allow"}]
    config = site.config(database=database_url, rules=rules)
    aged = site.config(database=database_url, retention={"sessions": "7d", "usage": "7d", "audit": "90d"})
    async with site.serving(config) as app:
        forked = await site.say("otters")
        await site.say("!fork", thread=forked)
        await site.say("pay Ben", thread=forked)
        await site.say("pay Cem")
        heads = dict(await site.rows("SELECT text, session_id FROM messages WHERE role = 'request'"))
        scratch, keys = config.data_dir / "scratch", {text: app.blobs.put(text.encode()) for text in heads}
        for text, head in heads.items():
            (scratch / head).mkdir(parents=True)
            (config.data_dir / "runners" / head).mkdir(parents=True)
            await app.db.write(attach, text, keys[text])
        await app.db.write(backups.record_backup, 1)

        now = time.time()
        assert not await prune.prune(config, app.db, now + 900 * DAY)
        assert (await prune.prune(aged, app.db, now + 6 * DAY)).keys() <= {"tallies"}  # A lock's has no age.
        later = (
            tables.turns.update().where(tables.turns.c.session_id == heads["pay Ben"]).values(ended_at=now + 5 * DAY)
        )
        await app.db.write(lambda conn: conn.execute(later))
        assert "sessions" not in await prune.prune(aged, app.db, now + 8 * DAY)  # The fork needs its original.

        removed = await prune.prune(aged, app.db, now + 13 * DAY)
        assert (removed["sessions"], removed["keys"]) == (2, 0)
        assert await site.rows("SELECT id FROM sessions") == [(heads["pay Cem"],)]
        assert not await app.db.read(messages.search, ["place:slack:C1"], "otters", 5)
        assert not await site.rows("SELECT 1 FROM usage") and await site.rows("SELECT 1 FROM spending")
        assert (app.blobs.keys(), [each.name for each in scratch.iterdir()]) == ({keys["pay Cem"]}, [heads["pay Cem"]])
        assert [each.name for each in config.data_dir.glob("runners/*")] == [heads["pay Cem"]]
        trail = await app.db.read(audit.page, 0, 0, 9)
        assert (trail[1].event.what, trail[1].event.detail.replace(" ", "")) == ("call done", 'pay{"whom":"Ben"}')

        await prune.prune(aged, app.db, now + 91 * DAY)
        assert await site.rows("SELECT what FROM audit") == [("prompt asked",)]
        assert not await site.rows("SELECT 1 FROM inbox") and await app.db.read(backups.last_backup_at)
        await slack.click(slack.prompt(), "Approve")
        await site.say("pay Ben", thread=forked)
    assert sorted(site.paid) == ["Ben", "Ben", "Cem"]


def test_an_age_without_its_unit_is_not_taken_for_seconds():
    with pytest.raises(ValidationError, match="less than a day"):
        RetentionSettings(sessions=90)


async def test_a_person_is_erased_and_the_others_carry_on(site, slack, model, database_url):
    config = site.config(database=database_url)
    async with site.serving(config) as app:
        await site.say("zebrafish, so pay zebrafish", channel="DUANA")
        shared = await site.say("hello from Ben", user="UBEN")
        await site.say("zebrafish", thread=shared)
        await site.say("!fork", user="UBEN", thread=shared)
        await site.say("pay Cem", thread=shared)
        await slack.click(slack.prompt(shared), "Approve")
        await app.idle()
        await site.say("pay Dee", thread=shared)
        await slack.react(slack.posts(shared)[0], "+1")
        await app.idle()
        theirs, common = app.blobs.put(b"hers"), app.blobs.put(b"both have it")
        await app.db.write(attach, "zebrafish", theirs)
        await app.db.write(attach, "pay Cem", common)
        await app.db.write(attach, "hello from Ben", common)
        [(said, head)] = await site.rows("SELECT id, session_id FROM messages WHERE text = 'zebrafish'")
    (folder := config.data_dir / "scratch" / head).mkdir(parents=True)
    (folder / "a.txt").touch()
    (folder / "shared.txt").touch()
    folder.with_suffix(".json").write_text(f'{{"{said} {theirs} a.txt": "a.txt"}}')
    with direct.transaction(database_of(config)) as conn:
        conn.execute(tables.sessions.update().values(title="On zebrafish"))
        conn.execute(tables.messages.update().values(summary="Ana likes zebrafish"))
        for person, fish in ((ANA, "zebrafish"), (BEN, "cod")):
            memory_store.add(conn, memory_store.Memory(0, "place:slack:C1", fish, person, 0))
            jobs_store.add(conn, Job(fish, "{}", None, authors=(person,)))
            logins.new_token(conn, person, fish, time.time(), DAY)
            credentials.compare_and_swap(
                conn, config.keyring, f"{StoreKey.user_prefix(person.id)}tokens/x", None, fish, 0
            )

    before = everything(config)
    counts = erase_person(config, [ANA.id, "matrix:@ana:example.org"], for_real=False).counts
    assert everything(config) == before and app.blobs.path(theirs).exists()
    assert (counts["private sessions"], counts["messages"], counts["files"], counts["ratings"]) == (1, 3, 1, 1)
    assert erase_person(config, [ANA.id, "matrix:@ana:example.org"], for_real=True).counts == counts

    after = everything(config)
    assert not [
        (name, row)
        for name, rows in after.items()
        for row in rows
        for word in ("zebra", ANA.id, "Ana")
        if word in str(row)
    ]
    assert [len(after[name]) for name in ("memories", "jobs", "logins", "credentials")] == [1] * 4
    assert len(after["usage"]) == len(before["usage"])
    assert (app.blobs.keys(), [each.name for each in folder.iterdir()]) == ({common}, ["shared.txt"])
    assert not [each for each in config.data_dir.glob("threadhand.db*") if b"ebrafish" in each.read_bytes()]

    async with site.serving(config) as app:
        await app.idle()
        assert not slack.prompt(shared)
        await site.say("still there?", user="UBEN", thread=shared)
    assert site.paid == ["Cem"]
    assert "hello from Ben" in str(model.heard[-1].messages) and "zebra" not in str(model.heard[-1].messages)


async def test_the_command_follows_linked_identities_and_asks_first(bot):
    bot.configure(people={"ana": ["slack:UANA", "matrix:@ana:example.org"]})
    (bot.folder / "data").mkdir()
    with direct.transaction(direct.database_url(bot.folder / "data", None)) as conn:
        migrate.upgrade(conn)
        memory_store.add(conn, memory_store.Memory(0, "place:slack:C1", "a fact", ANA, 0))
    refused = await bot.run("erase", "matrix:@ana:example.org", stdin="n\n")
    assert (refused.returncode, len(bot.query("SELECT 1 FROM memories"))) == (2, 1)
    assert "(Ana):\n  memories: 1\n" in refused.stdout
    assert (await bot.run("erase", "ana", "--yes")).stdout.endswith("Erased.\n")
    assert not bot.query("SELECT 1 FROM memories")
