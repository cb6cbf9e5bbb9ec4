"""Content of format 0001 has no origin, and its approvals for a session have no scope."""

import json
import time
from zipfile import ZipFile

import pytest
import sqlalchemy as sa

from bot.data.backup import database_of
from bot.data.erase import erase_person
from bot.data.restore import restore_backup
from bot.runtime.database import open_storage
from storage.engine import direct
from storage.records import ResultFacts
from storage.schema import tables
from tests.support.fakes.slack_api import Message
from tests.support.releases import RELEASES, RULES, put_in_place
from tests.support.stored_text import traces

pytestmark = pytest.mark.unmigrated
KEY = "zq81xk42mw"


@pytest.fixture
def config(site, slack, database_url):
    config = site.config(database=database_url, rules=RULES)
    file = RELEASES / "0001" / ("postgresql.zip" if database_url else "sqlite.zip")
    put_in_place(file, config, database_url)
    slack.messages += [Message(**each) for each in json.loads(file.with_suffix(".json").read_text())]
    return config


def change(config, sql, **values):
    with direct.transaction(database_of(config)) as conn:
        conn.execute(sa.text(sql), values)


def thread_of(slack, words):
    return next(each.ts for each in slack.messages if words in each.fields.get("text", ""))


async def test_an_old_approval_for_the_session_covers_nothing(site, slack, config):
    change(config, "INSERT INTO grants SELECT session_id, tool, 'slack:UANA', 'any' FROM prompts")
    with direct.transaction(database_of(config)) as conn:
        [terms] = json.loads(conn.scalar(sa.text("SELECT terms FROM prompts WHERE state = 'open'")))
    change(config, "UPDATE grants SET rule = :rule", rule=terms["rule"])
    async with site.serving(config) as app:
        await slack.click(slack.prompt(), "Approve for this session")
        await app.idle()
        assert not site.paid and "only be approved once" in slack.whispered("UANA")[-1]


async def test_an_old_result_is_for_its_requester_and_the_thread_stays_usable(site, slack, model, config):
    change(config, "UPDATE calls SET result = :key WHERE tool = 'schedule'", key=KEY)
    thread = thread_of(slack, "every new year")
    async with site.serving(config):
        await site.say("what was that?", user="UBEN", thread=thread)
        assert KEY not in json.dumps(model.heard[-1].raw) and "every new year" in model.heard[-1].said
        assert any((each["content"] or "").startswith("Result: ") for each in model.heard[-1].messages)
        await site.say("what was that?", thread=thread)
        assert model.heard[-1].results == [KEY]


@pytest.mark.parametrize("how", ["deleted", "erased"])
async def test_an_old_recap_loses_a_message_and_so_does_the_copy_from_before_the_migration(
    site, slack, config, how, tmp_path
):
    age = int(time.time() - float(thread_of(slack, "every new year"))) + 3600  # It was written before the recap.
    said = slack.add(f"the door code is {KEY}", "UBEN", ago=age)
    lines = [f'Mon 09:00 {slack.link(said)} Ben: "the door code is {KEY}"', 'Mon 09:01 link Cy: "lunch is at noon"']
    change(
        config, "UPDATE calls SET tool = 'read_channel', result = :text WHERE tool = 'schedule'", text="\n".join(lines)
    )
    await (await open_storage(config)).close()
    assert any("schema-0001.zip" in each for each in traces(config, KEY))
    if how == "erased":
        change(
            config, "UPDATE turns SET authors = :ben WHERE state = 'done'", ben='[{"id": "slack:UBEN", "name": "Ben"}]'
        )
        await site.aside(erase_person, config, ["slack:UBEN"], for_real=True)
    else:
        async with site.serving(config) as app:
            await slack.delete(said.ts)
            await app.idle()
    assert traces(config, KEY) == [] and len(traces(config, "lunch is at noon")) >= 2

    # The copy is still one that the earlier release can restore.
    with ZipFile(copy := config.data_dir / "backups/schema-0001.zip") as source:
        assert b"origin" not in source.read("tables/calls.jsonl") and "tables/copies.jsonl" not in source.namelist()
    await site.aside(restore_backup, site.config("elsewhere"), copy, replace=False)


@pytest.mark.parametrize("how", ["deleted", "erased"])
@pytest.mark.parametrize(
    ("text", "facts_left"),
    [
        (KEY, ResultFacts()),
        ("we plan to close the office in lisbon soon", ResultFacts(names=("https://b.example",), truncated=True)),
    ],
    ids=["result removed", "words blanked"],
)
async def test_the_facts_of_an_old_result_lose_what_the_result_loses(site, slack, config, text, facts_left, how):
    thread = thread_of(slack, "every new year")
    url = f"https://a.example/{text.replace(' ', '-')}"
    result = f"URL: {url}\nURL: https://b.example\n[… 9 left out; read_attachment gives them under the name r]"
    change(config, "UPDATE messages SET text = :text WHERE source = :source", text=text, source=thread)
    change(config, "UPDATE calls SET tool = 'web_search', result = :result WHERE tool = 'schedule'", result=result)
    await (await open_storage(config)).close()

    def stored_facts():
        with direct.transaction(database_of(config), snapshot=True) as conn:
            return conn.scalar(sa.select(tables.calls.c.facts).where(tables.calls.c.tool == "web_search"))

    assert stored_facts() == ResultFacts(names=(url, "https://b.example"), truncated=True)
    if how == "erased":
        await site.aside(erase_person, config, ["slack:UANA"], for_real=True)
    else:
        async with site.serving(config) as app:
            await slack.delete(thread)
            await app.idle()
    assert traces(config, url) == []
    # An old result belongs to its requester alone, so erasing that person removes all of it.
    assert stored_facts() == (ResultFacts() if how == "erased" else facts_left)
