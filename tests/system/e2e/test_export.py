"""Exports from the command itself: beside a server, in the web chat, in the terminal and on a real Synapse."""

import json
import re
from pathlib import Path

import aiohttp
from nio.crypto.attachments import decrypt_attachment

from tests.support.real.bot import model_config
from tests.support.waiting import until


async def test_the_terminal_the_web_chat_and_the_command_beside_a_server(bot):
    await bot.run("chat", stdin="héllo\n")
    chat = await bot.run("chat", stdin="!export\n")
    session, path = re.search(r"session-(\w+)\.md is stored as `(.+)`", chat.stdout).groups()
    await bot.start()
    written = await bot.run("export", session)
    assert "héllo" in written.stdout and written.stdout == Path(path).read_text()
    failed = await bot.run("export", "nope", "--format", "atif")
    assert (failed.returncode, failed.stdout) == (2, "") and "there is no session 'nope'" in failed.stderr

    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), headers={"Origin": bot.url}) as browser:
        await browser.get(bot.link)
        for text in ("from the web", "!export atif"):
            assert (await browser.post(f"{bot.url}/chat/messages", json={"id": text, "text": text})).ok
            await bot.settled()
        ((marker,),) = bot.query("SELECT marker FROM posts WHERE file IS NOT NULL AND account = 'web'")
        download = await browser.get(f"{bot.url}/chat/files/{marker}")
        assert json.loads(await download.read())["steps"][1]["message"].endswith("from the web")


async def test_on_matrix_it_comes_by_dm_and_who_joins_a_dm_gets_none_of_its_past(bot, team, synapse, model):
    def files(person):
        return [each for each in person.seen.values() if each.content.get("msgtype") == "m.file"]

    ana, ben = team.ana, team.ben
    await synapse.lift_limit(team.hand)
    access = team.config["access"] | {"admins": [f"matrix:{ben.id}"]}
    bot.configure(**model_config(model), **team.config | {"access": access})
    await bot.start()
    dm, bens = await ana.open_room(direct=True), await ben.open_room(direct=True)
    past = await ana.say(dm, "hello")
    await ana.say(dm, "my salary", past)
    await until(lambda: ana.finals(dm, past))
    await ana.say(dm, "!export", past)
    (own,) = await until(lambda: files(ana))
    assert own.room == dm and b"my salary" in await downloaded(ana, own)

    await ana.client.room_invite(dm, ben.id)
    await ben.client.join(dm)
    await until(lambda: ben.id in ana.members(dm) and dm in ben.client.rooms)
    await ben.say(dm, "!export", past)
    await until(lambda: "This session has no turn that you can export." in ben.finals(dm))
    assert not files(ben)

    thread = await ana.mention(dm, "for all")
    await until(lambda: ana.finals(dm, thread))
    await ben.say(dm, "!export", thread)
    (his,) = await until(lambda: files(ben))
    assert his.room == bens and b"for all" in await downloaded(ben, his) and files(ana) == [own]


async def downloaded(person, seen):
    sealed = seen.content["file"]
    data = (await person.client.download(sealed["url"])).body
    return decrypt_attachment(data, sealed["key"]["k"], sealed["hashes"]["sha256"], sealed["iv"])
