"""The commands, on a real Synapse, after the data folder is lost."""

import json
import shutil
from zipfile import ZipFile

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated


async def test_the_restored_device_reads_an_encrypted_room_and_repeats_nothing(bot, team, synapse, model):
    def script(heard):
        return Say(Use("remember", text="a fact") if heard.last.endswith("note") else f"Re: {heard.last[-5:]}")

    model.script, ana = script, team.ana
    await synapse.lift_limit(team.hand)
    bot.configure(**model_config(model), **team.config)
    await bot.start()
    room = await ana.open_room()
    await ana.mention(room, "note")
    prompt = await until(lambda: ana.prompt(room))
    assert "Wrote backup.zip" in (await bot.run("backup", "backup.zip")).stdout
    await ana.mention(room, "later")
    await until(lambda: "Re: later" in ana.finals(room))
    await bot.end()

    [login] = (bot.folder / "data").glob("matrix/*/credentials.json")
    device = login.read_bytes()
    key = (bot.folder / "data/secret.key").read_bytes()
    shutil.rmtree(bot.folder / "data")
    (bot.folder / "data").mkdir()
    (bot.folder / "data/secret.key").write_bytes(key)
    assert "Open prompts: 1." in (await bot.run("restore", "backup.zip")).stdout
    await bot.start()
    await until(lambda: "restored from a backup" in prompt.text)
    await ana.react(prompt, "✅")
    await ana.mention(room, "again")
    await until(lambda: "Re: again" in ana.finals(room) and prompt.footer == "Approved by Ana.")
    await bot.settled()
    assert bot.query("SELECT text FROM memories") == [("a fact",)]
    assert (ana.finals(room).count("Re: later"), login.read_bytes()) == (1, device)


async def test_without_the_key_the_backup_gives_no_login_and_the_bot_becomes_a_new_device(bot, team, synapse, model):
    model.script, ana = lambda heard: Say(f"Re: {heard.last[-5:]}"), team.ana
    await synapse.lift_limit(team.hand)
    bot.configure(**model_config(model), **team.config)
    await bot.start()
    [login] = (bot.folder / "data").glob("matrix/*/credentials.json")
    saved = json.loads(login.read_bytes())
    assert not [each for each in (bot.folder / "data").rglob("*") if each.stat().st_mode & 0o077]
    await bot.run("backup", "backup.zip")
    await bot.end()
    with ZipFile(bot.folder / "backup.zip") as backup:
        everything = b"".join(map(backup.read, backup.namelist()))
    assert not any(saved[each].encode() in everything for each in ("token", "pickle_key", "master_seed"))
    assert b"SQLite format" not in everything

    shutil.rmtree(bot.folder / "data")
    assert "The Matrix login, identity and room keys" in (await bot.run("restore", "backup.zip")).stdout
    assert (await bot.run("matrix", "reset-identity", "--yes")).returncode == 0
    await bot.start()
    room = await ana.open_room()
    await ana.mention(room, "again")
    await until(lambda: "Re: again" in ana.finals(room))
    assert json.loads(login.read_bytes())["device_id"] != saved["device_id"]
