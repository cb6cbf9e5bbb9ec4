"""What a restored bot does with the work that its backup held."""

import asyncio
import time

import pytest

from bot.data.backup import back_up, database_of
from bot.data.restore import restore_backup
from bot.features.automation.jobs import store
from bot.web.login import create_operator_link
from storage.engine import direct
from storage.queries import backups, messages, outbox, prompts
from storage.records import Job, OutboxEntry, Person, PostContent, PostKind, Thread
from storage.schema import tables
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated
ALLOW = [{"tools": ["*"], "action": "allow"}]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


async def test_a_backup_taken_under_load_restores_on_the_other_database_and_its_open_prompt_can_be_approved(
    site, slack, file, database_url, new_postgres_database
):
    first, second = (
        site.config(database=database_url),
        site.config("new", database=None if database_url else new_postgres_database()),
    )
    async with site.serving(first) as app:
        await site.say("the otters are running")
        await site.say("pay Ben")
        prompt = slack.prompt()
        await app.db.write(lambda conn: conn.execute(tables.prompts.update().values(deadline=time.time() + 30)))

        async def load(place):
            for number in range(15):
                threads.append(await slack.mention(f"request {number}", channel=place))
                if backup.done():
                    break

        threads = [await slack.mention("request", channel=f"C{number}") for number in range(2, 8)]
        backup = asyncio.create_task(site.aside(back_up, first, file))
        await asyncio.gather(backup, load("C8"), load("C9"))
        assert await app.db.read(backups.last_backup_at)

    assert (await site.aside(restore_backup, second, file, replace=False)).resumed.open_prompts == 1
    async with site.serving(second) as app:
        await app.idle()
        assert all("Done." in slack.finals(thread) for thread in threads[:6])
        [waiting] = await app.db.read(prompts.all_open)
        assert waiting.deadline > time.time() + 3000
        assert "restored from a backup" in prompt.text
        [found] = await app.db.read(messages.search, ["place:slack:C1"], "otter runs", 5)
        assert found.text == "the otters are running"
        assert not await app.db.read(messages.search, ["place:slack:C2"], "otter", 5)

        await slack.click(prompt, "Approve")
        await app.idle()
    assert (site.paid, prompt.footer) == (["Ben"], "Approved by Ana.")


async def test_writes_that_unfinished_work_has_yet_to_ask_for_need_an_approval_and_new_ones_do_not(
    site, slack, model, file
):
    config, script, go_on = site.config(rules=ALLOW), model.script, asyncio.Event()
    async with site.serving(config) as app:
        model.script = lambda heard: Say(go_on, *script(heard).pieces)
        thread = await slack.mention("pay Ben")
        await until(lambda: model.heard)
        await slack.mention("!queue pay Cem", thread=thread)
        await until(lambda: site.rows("SELECT 1 FROM inputs"))
        await app.stop_background_tasks()
        await slack.mention("pay Dee")
        await site.aside(back_up, config, file)
        await app.start_background_tasks()
        go_on.set()
        await app.idle()
    assert sorted(site.paid) == ["Ben", "Cem", "Dee"]

    site.paid.clear()
    await site.aside(restore_backup, config, file, replace=True)
    async with site.serving(config) as app:
        await app.idle()
        for _ in range(3):
            assert "restored from a backup" in slack.prompt().text
            await slack.click(slack.prompt(), "Deny")
            await app.idle()
        assert (site.paid, slack.prompt()) == ([], None)
        await site.say("pay Eve", thread=thread)
    assert site.paid == ["Eve"]


async def test_the_doubt_passes_to_a_subagent_and_to_a_workflow(site, slack, model, file):
    config = site.config(rules=ALLOW, workflows={"payday": {"steps": ["pay Cem"]}})
    async with site.serving(config) as app:
        await app.stop_background_tasks()
        await slack.mention("delegate")
        await slack.mention("!workflow run payday")
        await site.aside(back_up, config, file)

    script = model.script
    model.script = lambda heard: (
        Say(Use("spawn", task="pay Ben", name="clerk")) if heard.last.endswith("delegate") else script(heard)
    )
    await site.aside(restore_backup, config, file, replace=True)
    async with site.serving(config) as app:
        await app.idle()
        for post in [post for post in slack.posts() if post.buttons and "spawn" in post.text]:
            await slack.click(post, "Approve")
            await app.idle()
        assert [each.tool for each in await app.db.read(prompts.all_open)] == ["pay", "pay"]
    assert not site.paid


@pytest.mark.parametrize("stored_as", ["approved prompt", "click", "command"])
async def test_an_approval_that_the_backup_holds_is_asked_for_again(site, slack, file, stored_as):
    config = site.config()
    async with site.serving(config) as app:
        thread = await site.say("pay Ben")
        [asked] = await app.db.read(prompts.all_open)
        await app.stop_background_tasks()
        if stored_as == "approved prompt":
            await app.db.write(lambda conn: conn.execute(tables.prompts.update().values(state="approved")))
            await app.db.write(lambda conn: conn.execute(tables.sessions.update().values(wake_at=time.time() + 0.1)))
            await app.dispatcher.drain(0)
        elif stored_as == "click":
            await slack.click(slack.prompt(), "Approve")
        else:
            await slack.mention(f"!approve {asked.id}", thread=thread)
        await site.aside(back_up, config, file)

    await site.aside(restore_backup, config, file, replace=True)
    async with site.serving(config) as app:
        await until(lambda: app.db.read(prompts.all_open))
        await app.idle()
        assert not site.paid
        [again] = await app.db.read(prompts.all_open)
        await site.say(f"!approve {again.id}", thread=thread)
    assert site.paid == ["Ben"]


async def test_what_happened_after_the_backup_does_not_happen_again(site, slack, file):
    config, ana = site.config(rules=ALLOW), (Person("slack:UANA", "Ana"),)
    async with site.serving(config) as app:
        thread = await site.say("hello")
        await create_operator_link(app.db, "http://127.0.0.1")
        await app.stop_background_tasks()
        for name, timing in (("once.1", '"at": "2020-01-01T00:00:00"'), ("daily.1", '"every": 86400')):
            spec = f'{{{timing}, "post": "Ping", "deliver_to": "slack:C1"}}'
            await app.db.write(store.add, Job(name, spec, time.time() - 60, authors=ana, account="slack"))
    notice = OutboxEntry("due", Thread("slack", "C1", thread), PostKind.NOTICE, PostContent("Only once."), time.time())
    with direct.transaction(database_of(config)) as conn:
        outbox.add(conn, notice)
    await site.aside(back_up, config, file)
    async with site.serving(config):
        await site.say("pay Ben", thread=thread)
    before = slack.finals()

    [note] = (await site.aside(restore_backup, config, file, replace=True)).resumed.notes
    assert note.startswith("Paused, since they may have run: once.1. ")
    async with site.serving(config) as app:
        await until(lambda: site.rows("SELECT 1 FROM cursors"))
        await app.idle()
        assert not await site.rows("SELECT 1 FROM logins")
        assert (await app.db.read(store.get, "daily.1")).next_at > time.time()
    assert (slack.finals(), site.paid) == (before, ["Ben"])
    assert before.count("Only once.") == 1
