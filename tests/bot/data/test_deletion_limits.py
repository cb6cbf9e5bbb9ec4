"""A deletion takes what was made of the deleted content, and leaves other people's work and other files alone."""

import pytest

from bot.features.automation.jobs import store
from tests.support.deletion import ALLOW
from tests.support.deletion import turn as turn
from tests.support.fakes.model import Say, Use

HOST = "api7.example.com"


@pytest.fixture
def config(site, database_url):
    return site.config(database=database_url, rules=ALLOW)


@pytest.mark.parametrize("user", ["UANA", "UBEN"])
@pytest.mark.parametrize(
    "call",
    [
        Use("remind", text=f"look at {HOST}", after="1h"),
        Use("schedule", name="watch", prompt=f"Check {HOST}.", cron="0 9 * * *"),
    ],
    ids=["reminder", "job"],
)
async def test_another_threads_job_with_the_same_word_stays(site, slack, config, turn, call, user):
    async with site.serving(config) as app:
        await turn(f"watch {HOST}", Say(call), user=user)
        before = await app.db.read(store.list_all)
        await slack.delete(await turn(f"watch {HOST} too", Say(call)))
        await app.idle()
        assert len(before) == 1 and await app.db.read(store.list_all) == before


async def test_a_job_goes_when_an_earlier_edit_has_emptied_its_call(site, slack, config, turn):
    async with site.serving(config) as app:
        call = Use("schedule", name="watch", prompt=f"Check {HOST}.", cron="0 9 * * *")
        asked = await turn(f"watch {HOST} and db4.example.com", Say(call))
        await slack.edit(asked, f"<@UBOT> watch {HOST}")
        await app.idle()
        assert await app.db.read(store.list_all)
        await slack.delete(asked)
        await app.idle()
        assert not await app.db.read(store.list_all)


async def test_another_threads_memory_with_the_same_word_stays(site, slack, config, turn):
    async with site.serving(config) as app:
        asked = await turn(f"note that {HOST} is down", Say(Use("remember", text=f"{HOST} is down.")))
        await turn(f"note that I own {HOST}", Say(Use("remember", text=f"Ben owns {HOST}.")), user="UBEN")
        await slack.delete(asked)
        await app.idle()
        assert await site.rows("SELECT text FROM memories") == [(f"Ben owns {HOST}.",)]


async def test_what_another_thread_posted_elsewhere_keeps_the_same_word(site, slack, turn):
    async with site.serving(site.config()) as app:
        asked = []
        for user in ("UANA", "UCY"):
            post = Use("post_message", place="slack:UBEN", text=f"Please restart {HOST}")
            asked.append(await turn(f"ask <@UBEN> to restart {HOST}", Say(post), user=user))
            await slack.click(slack.prompt(), "Approve", user=user)
            await app.idle()
        await slack.delete(asked[0])
        await app.idle()
        assert [each.text.rpartition(" ")[2] for each in slack.dms("UBEN")] == ["[deleted]", HOST]


async def test_calls_and_posts_of_other_files_outlast_a_deleted_file(site, slack, config, turn):
    async with site.serving(config) as app:
        thread = await turn("hello", files=[slack.file("menu.txt", b"Soup of the day")])
        asked = await turn("wrong file", thread=thread, files=[slack.file("pay.csv", b"name,code\n")])
        write = Say(Use("read_file", path="menu.txt"), Use("write_file", path="order.txt", content="Two soups"))
        await turn("write the order", write, Say(Use("share_file", path="order.txt")), thread=thread)
        before = await site.rows("SELECT result FROM calls ORDER BY id")
        await slack.delete(asked)
        await app.idle()
        assert await site.rows("SELECT result FROM calls ORDER BY id") == before
        assert [name for name, *_ in slack.shared()] == ["order.txt"]


async def test_a_file_that_may_have_been_made_of_a_deleted_file_goes(site, slack, config, turn):
    async with site.serving(config) as app:
        thread = await turn("hello")
        asked = await turn("see this", thread=thread, files=[slack.file("pay.csv", b"name,code\n")])
        write = Say(Use("read_file", path="pay.csv"), Use("write_file", path="sum.txt", content="No rows"))
        await turn("add it up", write, thread=thread)
        await turn("send it", Say(Use("share_file", path="sum.txt")), thread=thread)
        assert slack.shared()
        await slack.delete(asked)
        await app.idle()
        assert not slack.shared()


@pytest.mark.parametrize("name", ["easy-to-follow", "customer-facing", "requirements.txt", "calculate_total"])
async def test_rewording_a_request_keeps_the_file_that_was_made_for_it(site, slack, config, turn, name):
    async with site.serving(config) as app:
        guide = f"The {name} guide."
        calls = Say(Use("write_file", path="guide.md", content=guide)), Say(Use("share_file", path="guide.md"))
        await slack.edit(await turn(f"write the {name} guide", *calls), "<@UBOT> write the simple guide")
        await app.idle()
        assert [each.read_text() for each in config.data_dir.glob("scratch/*/guide.md")] == [guide]
        assert [each[1] for each in slack.shared()] == [guide.encode()]
