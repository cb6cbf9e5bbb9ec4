"""Deletions, outsiders and hidden history on a real Synapse, with the bot as a process of its own."""

import json
from types import SimpleNamespace

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.stored_text import traces
from tests.support.waiting import until
from tests.system.e2e.test_matrix_workspace import PUBLIC
from tests.system.e2e.test_matrix_workspace import serve as serve

KEY = "zq81xk42mw"


@pytest.fixture
def ask(bot, model):
    async def ask(person, room, text, *calls, thread=None):
        """Gives the message's id, once the model has made these calls for it."""
        before = len(model.heard)
        model.script = lambda heard: Say(*calls) if calls and len(model.heard) == before + 1 else Say("Done.")
        sent = await person.mention(room, text, thread)
        await until(lambda: len(model.heard) > before)
        await bot.settled()
        return sent

    return ask


@pytest.mark.parametrize("encrypted", [True, False])
async def test_a_redaction_and_an_edit_in_an_outage_reach_every_copy(serve, ask, bot, team, model, encrypted):
    await serve()
    room = await team.ana.open_room(encrypted=encrypted)
    thread = await ask(team.ana, room, "hello")
    redacted = await ask(team.ana, room, f"use {KEY}a", Use("recall", query=f"{KEY}a"), thread=thread)
    edited = await ask(team.ana, room, f"or {KEY}b", Use("recall", query=f"{KEY}b"), thread=thread)
    await bot.end()
    await team.ana.client.room_redact(room, redacted)
    await team.ana.edit(room, edited, "or the other")
    await bot.start()
    await ask(team.ana, room, "and now?", thread=thread)
    assert KEY not in json.dumps(model.heard[-1].raw) and "or the other" in model.heard[-1].said
    stored = SimpleNamespace(data_dir=bot.folder / "data", settings=SimpleNamespace(database=None))
    await until(lambda: not traces(stored, KEY))


async def test_a_room_that_anyone_can_join_asks_before_an_internal_source(serve, ask, team, model, tmp_path_factory):
    (docs := tmp_path_factory.mktemp("docs")).joinpath("leave.md").write_text("# Holiday\n\nEveryone has 30 days.")
    await serve(knowledge={"docs": {"path": str(docs)}})
    search = Use("search_docs", question="holiday", keywords="holiday")
    await ask(team.ana, await team.ana.open_room(team.ben), "how many days?", search)
    assert "30 days" in model.heard[-1].last
    await ask(team.ana, public := await team.ana.open_room(**PUBLIC), "how many days?", search)
    assert "People from outside" in (await until(lambda: team.ana.prompt(public))).text


async def test_a_newcomer_can_not_search_what_the_room_hides_from_them(serve, ask, team, model):
    await serve()
    room = await team.ana.open_room(encrypted=False, history="joined")
    await ask(team.ana, room, f"the door code is {KEY}")
    await ask(team.ana, room, "what was it?", Use("search_history", query="door"))
    assert KEY in model.heard[-1].last
    await team.ana.client.room_invite(room, team.ben.id)
    await team.ben.client.join(room)
    await until(lambda: team.ben.members(room))
    await ask(team.ben, room, "what was it?", Use("search_history", query="door"))
    assert KEY not in model.heard[-1].last and "before everyone here had joined" in model.heard[-1].last
