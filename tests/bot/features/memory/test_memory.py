"""Memories and the search of history, and who may hear of them."""

import json

import pytest

from bot.features.memory import store
from bot.features.memory.store import Memory
from tests.support.fakes.model import Use
from tests.support.turn_rig import ANA

ALLOW = [{"action": "allow"}]
DM = {"channel": "DUANA"}
LOOK = Use("recall", query="salary"), Use("search_history", query="salary")


async def test_a_dms_memory_never_surfaces_in_a_channel(start, slack, model, use, database_url):
    app = await start(rules=ALLOW, database=database_url)
    await use(app, Use("remember", text="Ana's salary is 91234."), text="note that my salary is 91234", **DM)
    await slack.say("!new", **DM)
    assert all("91234" in each for each in (*await use(app, *LOOK, **DM), model.heard[-1].system))

    before = len(model.heard)
    for where in ({}, {"channel": "DUBEN", "user": "UBEN"}):
        results = await use(app, *LOOK, Use("forget", number=1), **where)
        assert results == ["No memory matches.", "No message matches.", "Error: There is no memory 1 here."]
    await slack.mention("!memory")
    await slack.mention("!memory delete 1")
    await app.idle()
    assert not any("91234" in json.dumps(each.body) for each in model.heard[before:])
    assert slack.whispered("UANA")[-1].startswith("I have no memories") and "no memory 1 here" in slack.finals()[-1]


async def test_a_channels_memory_is_for_that_channel_and_its_author_deletes_it(start, slack, model, use):
    app = await start(rules=ALLOW)
    await use(app, Use("remember", text="Salary reviews are in May."), text="salaries are reviewed in May")
    said = use.thread
    assert all("May" in each for each in await use(app, *LOOK, user="UBEN"))
    assert not any("May" in each for each in await use(app, *LOOK, **DM))

    await slack.mention("!memory", user="UBEN")
    await slack.mention("!memory delete 1", user="UBEN")
    await app.idle()
    assert slack.whispered("UBEN")[0].startswith("- **1** Salary reviews are in May. (this place's, from Ana)")
    assert slack.finals()[-1] == "Memory 1 is for Ana or an admin to delete."
    await slack.mention("!memory delete 1")
    await slack.delete(said)
    await app.idle()
    assert await use(app, *LOOK) == ["No memory matches.", "No message matches."]


async def test_a_projects_memory_needs_approval_comes_first_and_stays_with_its_people(start, slack, use, project):
    app = await start(rules=ALLOW, projects={"pay": {"path": project, "users": ["slack:UANA"]}})
    await slack.say("!project pay", **DM)
    await use(
        app,
        Use("remember", text="salary salary"),
        Use("remember", text="The salary bands are in a sheet.", for_project=True),
        **DM,
    )
    assert "wherever people work in the project **pay**" in slack.prompt().text
    assert list(slack.prompt().buttons) == ["Approve", "Deny"]
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    [found] = await use(app, LOOK[0], **DM)
    assert [line[:12] for line in found.splitlines()] == ["[2] (project", "[1] (person,"]

    thread = await slack.mention("!project pay")
    await app.idle()
    assert await use(app, LOOK[0], thread=thread) == ["No memory matches."]


async def test_words_that_were_edited_away_are_not_found(start, slack, use):
    app = await start()
    said = await slack.mention("my salary is 91234")
    await app.idle()
    await slack.edit(said, "<@UBOT> never mind")
    assert 'Ana: "my salary' not in (await use(app, LOOK[1], user="UBEN"))[0]


TEXTS = [
    "我们的数据库在东京",
    "京都で会議があります",
    "회의는 월요일에 합니다",
    "Deploys happen on Tuesdays",
    "The deploy key for staging is rotated monthly",
    "Das Café in der Straße",
    "Релиз в пятницу",
    "बैठक सोमवार को है",
    "db-7 runs on 10.0.0.5",
]


@pytest.mark.parametrize(
    "cases",
    [
        {"东京": [0], "数据库": [0], "会議": [1], "京都": [1], "库": [0], "회의": [2], "北京": []},
        {"what is the staging deploy?": [4, 3], "tuesday": [3], "CAFE strasse": [5], "релиз": [6], "सोमवार": [7]},
        {"db-7": [8], "10.0.0.5": [8], "\" OR * NEAR( audience: -- ' & ! <->": [], "": [], "🙂": []},
    ],
    ids=["cjk", "words", "odd"],
)
async def test_both_databases_find_and_rank_alike(db, cases):
    for text in TEXTS:
        for audience in ("ours", "theirs"):
            await db.write(store.add, Memory(0, audience, text, ANA, 0))
    for query, wanted in cases.items():
        assert [TEXTS.index(each.text) for each in await db.read(store.search, ["ours"], query, 10)] == wanted
