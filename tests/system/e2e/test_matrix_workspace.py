"""Reading, watching and posting on a real Synapse, with the bot as a process of its own."""

import io
import json
import re
from urllib.parse import unquote

import nio
import pytest

from tests.support.fakes.model import Say, Use
from tests.support.fakes.transcription import recording
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

PUBLIC = {"preset": nio.RoomPreset.public_chat, "encrypted": False}
REFUSED = "it is not open to everyone who can see my answer here"


@pytest.fixture
async def serve(bot, team, synapse, model):
    await synapse.lift_limit(team.hand)

    async def serve(**sections):
        await bot.end()
        bot.configure(**model_config(model) | team.config | sections)
        await bot.start()

    return serve


@pytest.fixture
def use(bot, model):
    """The model makes the call, and answers with its result."""

    async def use(person, room, tool, **arguments):
        model.script = lambda heard: Say(heard.last if heard.messages[-1]["role"] == "tool" else Use(tool, **arguments))
        before = len(model.heard)
        await person.mention(room, "go")
        await until(lambda: len(model.heard) == before + 2)
        await bot.settled()
        return model.heard[-1].last

    return use


async def test_a_recap_has_working_links_and_a_private_room_stays_out_of_a_public_one(serve, use, team, synapse, model):
    await serve()
    ana, ben = team.ana, team.ben
    general = await ana.open_room(ben, name="General", **PUBLIC)
    incidents = await ben.open_room(name="Incidents", alias=(alias := f"inc-{ben.id[1:].split(':')[0]}"), **PUBLIC)
    hr, dm = await ana.open_room(name="HR"), await ana.open_room(direct=True)
    root = await ben.say(incidents, "The API is dwon.")
    await ben.edit(incidents, root, "The API is down.")
    said = [root, await ben.say(incidents, "Rolled back.", root)]
    await ben.client.room_redact(incidents, await ben.say(incidents, "My password is 1."))
    secret = await ana.say(hr, "The number is 91234.")

    for name in ("#incidents", f"#{alias}:localhost", f"matrix:{incidents}"):
        result = await use(ana, general, "read_channel", place=name, since="yesterday")
        assert re.findall(r'Ben: "(.*)"', result) == ["The API is down.", "Rolled back."]
    answer = await until(lambda: ana.posts(general)[2:] and ana.posts(general)[-1].text)
    links = re.findall(r"https://matrix\.to/#/([^/]+)/([^?]+)\?via=localhost", answer)
    assert [(unquote(room), unquote(event)) for room, event in links] == [(incidents, each) for each in said]
    assert (await ben.client.room_get_event(*links[1])).event.body == "Rolled back."

    link = f"https://matrix.to/#/{hr.replace('!', '%21')}/{secret.replace('$', '%24')}?via=localhost"
    for place in ("#hr", hr, link):
        assert REFUSED in await use(ana, general, "read_channel", place=place)
    assert "91234" not in await use(ana, general, "search_messages", query="number")
    assert "91234" in await use(ana, dm, "search_messages", query="number")
    assert "91234" in await use(ana, dm, "read_channel", place="#hr")

    model.answers(Say("Fine."))
    for room, text, wanted in (
        (general, link, "could not read the thread"),
        (general, f"https://matrix.to/#/#{alias}:localhost/{said[1]}.", "The API is down."),
        (dm, f"matrix:roomid/{hr[1:]}/e/{secret[1:]}", "The thread of https://matrix.to/"),
    ):
        before = len(model.heard)
        await ana.mention(room, f"what is {text}")
        await until(lambda before=before: len(model.heard) > before)
        assert wanted in model.heard[-1].said
    assert not any("91234" in json.dumps(each.content) for each in ben.posts(general))

    await ben.client.room_put_state(incidents, "m.room.join_rules", {"join_rule": "invite"})
    assert REFUSED in await use(ana, general, "read_channel", place="#incidents")


@pytest.mark.parametrize("kind", [{"history": "joined", "encrypted": False}, {"preset": PUBLIC["preset"]}])
async def test_history_that_a_late_joiner_cannot_see_is_not_read_out_to_them(serve, use, team, kind):
    await serve()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(name="Team", **kind)
    old = await ana.say(room, "The number is 91234.")
    await ana.client.room_invite(room, ben.id)
    await ben.client.join(room)
    await until(lambda: ben.members(room) and len(ana.members(room)) == 3)
    await ana.say(room, "Welcome.", old)
    await ben.client.set_displayname("Benjamin")
    for person, asked_in in ((ana, room), (ben, await ben.open_room(direct=True))):
        result = await use(person, asked_in, "read_channel", place="Team")
        assert "Welcome." in result and "91234" not in result and "had joined" in result
        assert "91234" not in await use(person, asked_in, "read_channel", place=f"https://matrix.to/#/{room}/{old}")
    assert "91234" in await use(ana, await ana.open_room(direct=True), "read_channel", place="Team")


async def test_a_long_room_is_read_in_pages_and_what_has_no_key_is_counted(serve, use, team):
    ana = team.ana
    room = (await ana.client.room_create(name="Busy")).room_id
    await ana.client.room_put_state(room, "m.room.encryption", {"algorithm": "m.megolm.v1.aes-sha2"})
    await until(lambda: room in ana.client.rooms and ana.client.rooms[room].encrypted)
    await ana.say(room, "Before the bot.")
    await serve(agents={"default": {"model": "main/scripted", "max_result_chars": 13_000}})
    await ana.client.room_invite(room, team.hand.user_id)
    await until(lambda: len(ana.members(room)) == 2)
    for n in range(120):
        await ana.say(room, f"m{n}")
    dm, seen, more = await ana.open_room(direct=True), [], {}
    for _ in range(3):
        result = await use(ana, dm, "read_channel", place="busy", **more)
        seen = re.findall(r'"m(\d+)"', result) + seen
        if not (more := (found := re.search(r"until=(\S+)", result)) and {"until": found[1]}):
            break
    assert seen == [str(n) for n in range(120)] and "no key (1); anything from before I joined" in result


async def test_a_watched_room_an_alert_thumbs_a_voice_note_and_a_reminder(serve, use, bot, team, model, ears):
    await serve()
    ana, ben = team.ana, team.ben
    room, dm = await ana.open_room(ben), await ana.open_room(direct=True)
    watch = {"respond": "top_level", "bots": [f"matrix:{ben.id}"], "pattern": "FIRING"}
    await serve(**ears.added_to(model_config(model)), places={f"matrix:{room}": watch})
    model.script = lambda heard: Say("[SILENT]" if "Lunch" in heard.last else "Look at the runbook.")
    for person, text in ((ana, "Lunch?"), (ben, "RESOLVED")):
        await person.say(room, text)
    threads = [await ana.say(room, "How do I deploy?"), await ben.say(room, "FIRING: latency", msgtype="m.notice")]
    await until(lambda: len(ana.finals(room)) == 2)
    await ben.mention(room, "RESOLVED", threads[1])
    await until(lambda: bot.query("SELECT 1 FROM inputs WHERE text = 'RESOLVED'"))
    await bot.settled()
    assert {each.thread for each in ana.posts(room)} == set(threads) and len(model.heard) == 3

    async def thumbs():
        lines = (await bot.run("feedback", "--json")).stdout.splitlines()
        return [(each["person"], each["value"]) for each in map(json.loads, lines)]

    await ana.react(ana.posts(room)[0], "👍🏽")
    later = await ana.react(ana.posts(room)[0], "👎\ufe0f")
    await until(lambda: len(bot.query("SELECT 1 FROM feedback")) == 2)
    assert await thumbs() == [(f"matrix:{ana.id}", -1)]
    await ana.client.room_redact(room, later)
    await until(lambda: len(bot.query("SELECT 1 FROM feedback")) == 1)
    assert (await bot.run("feedback")).stdout.endswith("👍 1  👎 0\n")

    audio = recording("What is up?")
    uploaded, keys = await ana.client.upload(io.BytesIO(audio), encrypt=True, filesize=len(audio))
    note = {"msgtype": "m.audio", "filename": "a.ogg", "org.matrix.msc3245.voice": {}}
    note |= {"file": keys | {"url": uploaded.content_uri}, "info": {"mimetype": "audio/ogg; codecs=opus"}}
    await ana.say(dm, "Voice message", **note)
    await until(lambda: ana.finals(dm) == ["> 🎙️ What is up?", "Look at the runbook."])
    assert model.heard[-1].last == "Ana: (A voice note, transcribed:) What is up?"

    await use(ana, room, "remind", text="Stretch.", after="5s")
    calls = len(model.heard)
    await bot.restart()
    await until(lambda: any(each.text.startswith("⏰ Stretch.") for each in ana.posts(room)))
    await bot.settled()
    [fired] = [each for each in ana.posts(room) if each.text.startswith("⏰ Stretch.")]
    assert fired.content["m.mentions"] == {"user_ids": [ana.id]} and fired.thread and len(model.heard) == calls


async def test_a_linked_person_posts_and_reads_across_platforms(serve, use, team, slack, model):
    ana, ben = team.ana, team.ben
    access = {"users": ["slack:*", *team.config["access"]["users"]]}
    await serve(slack=slack_config(slack), access=access, people={"ana": ["slack:UANA", f"matrix:{ana.id}"]})
    room = await ana.open_room(ben, name="Release")
    model.answers(Say(Use("post_message", place="matrix:#release", text="Ship it, @room.")), Say("Done."))
    await slack.mention("tell them")
    await slack.click(await until(slack.prompt), "Approve")
    [sent] = await until(lambda: ben.posts(room))
    assert sent.encrypted and sent.text == "On behalf of **Ana**:\n\nShip it, @\u2060room."
    await until(lambda: len(model.heard) == 2)
    assert model.heard[-1].last == f"Posted: https://matrix.to/#/{room}/{sent.id}?via=localhost"

    slack.add("The number is 91234.", "UBEN", "COPS")
    assert "91234" in await use(ana, await ana.open_room(direct=True), "read_channel", place="slack:#ops")
    assert REFUSED in await use(ben, await ben.open_room(direct=True), "read_channel", place="slack:#ops")
    assert REFUSED in await use(ana, room, "read_channel", place="slack:#ops")
