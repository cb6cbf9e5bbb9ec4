"""A deleted message, words that were edited out and a deleted file leave every copy."""

import asyncio
import base64
import json

import pytest

from bot.data.backup import back_up
from bot.data.erase import erase_person
from bot.data.restore import restore_backup
from bot.features.automation.jobs import store
from tests.support.deletion import ALLOW, KEY
from tests.support.deletion import turn as turn
from tests.support.fakes.model import Reason, Say, Use
from tests.support.stored_text import in_file, traces
from tests.support.waiting import until


@pytest.fixture
def config(site, database_url):
    return site.config(database=database_url, rules=ALLOW)


@pytest.fixture
def is_gone(site, model, turn, tmp_path):
    """From the data folder, the next request of these threads, an export and a backup."""

    async def is_gone(config, *threads, text=KEY):
        await site.app.idle()
        assert traces(config, text) == []
        for thread in threads:
            await turn("and now?", thread=thread)
            assert text not in json.dumps(model.heard[-1].raw)
            await site.say("!export", thread=thread)
            assert text.encode() not in site.slack.shared()[-1][1]
        await site.aside(back_up, config, tmp_path / "later.zip")
        return not in_file(tmp_path / "later.zip", text)

    return is_gone


async def test_a_key_leaves_the_calls_answers_summaries_and_files_that_repeated_it(
    site, slack, model, config, turn, is_gone
):
    encoded = base64.b64encode(KEY.encode()).decode()
    async with site.serving(config):
        thread = await turn("what time is it?", Say(Use("python", code="print('half past nine')")))
        used = Say(
            Reason(KEY), Use("pay", whom=encoded), Use("write_file", path="a.sh", content=f"set -e\nlogin {KEY}")
        )
        asked = await turn(f"log in with {KEY}", used, Say(f"I used `{KEY}`."), thread=thread)
        again = Say(Use("python", code=f"print('{KEY.upper()}')"), Use("send_file", name="k.txt", text=f"key={KEY}"))
        await turn("once more", again, thread=thread)
        await turn("add it up", Say(Use("python", code="print(19 + 23)")), thread=thread)
        for command in ("!trace", "!export", "!fork", "!compact"):
            await turn(command, thread=thread)
        assert traces(config, KEY)

        await slack.delete(asked)
        assert await is_gone(config, thread) and not traces(config, encoded)
        assert "I used `[deleted]`." in slack.finals(thread) and not any(name == "k.txt" for name, *_ in slack.shared())
        assert {"half past nine\n", "42\n"} <= {result for (result,) in await site.rows("SELECT result FROM calls")}
        assert [each.read_text() for each in config.data_dir.glob("scratch/*/a.sh")] == ["set -e\nlogin [deleted]"]
        assert await site.rows("SELECT state FROM calls WHERE tool = 'pay'") == [("done",)]


@pytest.mark.parametrize("password", [KEY, "swordfish"])
async def test_a_password_that_is_edited_out_is_gone_and_the_rest_stays(
    site, slack, model, config, turn, is_gone, password
):
    async with site.serving(config):
        thread = await turn(f"my password is {password}, is the printer up?", Say(Use("recall", query=password)))
        await slack.edit(thread, "<@UBOT> is the printer up now?")
        await site.app.idle()
        await slack.edit(thread, "<@UBOT> is the printer up?")
        assert await is_gone(config, thread, text=password)
        assert "Ana: is the printer up?" in model.heard[-1].said


@pytest.mark.parametrize("how", ["message", "message_changed", "file_deleted", "outage"])
async def test_a_deleted_file_is_gone_and_its_neighbour_stays(site, slack, model, config, turn, is_gone, how):
    secret, other = (
        slack.file("pay.csv", f"name,code\nAna,{KEY}\n".encode()),
        slack.file("menu.txt", b"Soup of the day"),
    )
    async with site.serving(config):
        thread = await turn("hello", files=[other] if how == "message" else [])
        read = Say(
            Use("read_file", path="pay.csv"), Use("send_file", name="pay.csv"), Use("read_attachment", name="pay.csv")
        )
        asked = await turn("see these", thread=thread, files=[secret] if how == "message" else [secret, other])
        await turn("read it", read, thread=thread)
        [scratch] = config.data_dir.glob("scratch/*/")
        (scratch / "copy.bin").write_bytes((scratch / "pay.csv").read_bytes())
        await (slack.delete(asked) if how == "message" else slack.delete_file(asked, secret, [how]))
        await site.app.idle()
    async with site.serving(config):
        await until(lambda: not slack.shared())
        assert await is_gone(config, thread)
        await turn("send it", Say(Use("send_file", name="pay.csv"), Use("read_file", path="menu.txt")), thread=thread)
        refused, menu = model.heard[-1].results[-2:]
        assert "No file 'pay.csv'" in refused and menu == "Soup of the day"
        assert [each.name for each in scratch.iterdir()] == ["menu.txt"]


@pytest.mark.parametrize("change", ["deleted", "edited"])
@pytest.mark.parametrize("background", [True, False])
async def test_a_change_in_an_outage_is_noticed(
    site, slack, model, config, turn, is_gone, change, background, monkeypatch
):
    async with site.serving(config):
        thread = await turn("hello")
        asked = await turn(f"use {KEY}", Say(Use("recall", query=KEY)), thread=thread)
    await (slack.delete(asked, tell=False) if change == "deleted" else slack.edit(asked, "<@UBOT> use it", tell=False))
    if not background:
        monkeypatch.setattr("bot.inbound.missed_changes.MissedChangeDetector.run", lambda _: asyncio.Event().wait())
    async with site.serving(config):
        if background:
            await until(lambda: not traces(config, KEY))
        heard = len(model.heard)
        await turn("and then?", thread=thread)
        assert len(model.heard) == heard + 1 and KEY not in json.dumps(model.heard[-1].raw)
        assert "hello" in model.heard[-1].said and await is_gone(config)


async def test_nothing_is_taken_for_deleted_when_slack_only_hides_it(site, slack, model, turn):
    config, old = site.config(), slack.add("We chose the pelican.", ago=100 * 86400)
    async with site.serving(config):
        await turn("what did we choose?", thread=old.ts)
    slack.messages.remove(old)
    async with site.serving(config):
        await turn("and then?", thread=old.ts)
        assert "pelican" in model.heard[-1].said and "what did we choose?" in model.heard[-1].said


@pytest.mark.parametrize("read", ["read_channel", "search_messages", "link", "search_history"])
@pytest.mark.parametrize("change", ["deleted", "edited", "erased"])
async def test_words_leave_another_threads_recap(site, slack, model, config, turn, is_gone, read, change):
    slack.add("Lunch is at noon, by the door.", "UCY")
    async with site.serving(config):
        said = await turn(f"the door code is {KEY}", user="UBEN") if read == "search_history" else None
        said = said or await slack.say(f"the door code is {KEY}", "UBEN")
        calls = [] if read == "link" else [Say(Use(read, **({} if read == "read_channel" else {"query": "door"})))]
        thread = await turn(
            f"recap {slack.link(slack.message(said)) if read == 'link' else ''}", *calls, Say(f"Use {KEY}.")
        )
        assert KEY in json.dumps(model.heard[-1].raw)
        if change != "erased":
            await (slack.delete(said) if change == "deleted" else slack.edit(said, "the door is open"))
            await site.app.idle()
    if change == "erased":
        await site.aside(erase_person, config, ["slack:UBEN"], for_real=True)
    async with site.serving(config):
        assert await is_gone(config, thread)
        assert read in ("link", "search_history") or "Lunch is at noon" in model.heard[-1].results[0]


async def test_a_prompt_for_a_deleted_key_is_withdrawn(site, slack, model, turn, is_gone):
    async with site.serving(config := site.config()):
        thread = await turn("hello")
        told = await slack.say(f"it is {KEY}", "UBEN", thread=thread)
        await turn("pay it", Say(Use("pay", whom=KEY)), thread=thread)
        prompt, buttons = slack.prompt(), slack.prompt().buttons
        await slack.delete(told)
        await site.app.idle()
        await slack.click(prompt, "Approve", buttons=buttons)
        assert await is_gone(config, thread) and not site.paid
        assert KEY not in prompt.text and prompt.footer.startswith("Withdrawn") and "Done." in slack.finals(thread)


async def test_an_answer_that_was_being_written_is_written_again(site, slack, model, turn, is_gone):
    async with site.serving(config := site.config()):
        thread = await turn("hello")
        told, go_on = await slack.say(f"it is {KEY}", "UBEN", thread=thread), asyncio.Event()
        model.script = lambda heard: Say("Ben says", go_on, f" {KEY}.") if KEY in heard.said else Say("I don't know.")
        await slack.mention("what is it?", thread=thread)
        await until(lambda: model.streaming)
        await slack.delete(told)
        await until(lambda: not traces(config, KEY))
        go_on.set()
        assert await is_gone(config) and slack.finals(thread)[-1] == "I don't know."


async def test_a_memory_and_a_reminder_of_it_go_and_the_thread_is_told(site, slack, model, config, turn, is_gone):
    async with site.serving(config) as app:
        await turn(
            "remind me to call the plumber about the leak",
            Say(Use("remind", text="call the plumber about the leak", after="1h")),
        )
        tidied = slack.messages[0].ts
        keep = Say(Use("remember", text=f"The wifi key is {KEY}."), Use("remind", text=f"rotate {KEY}", after="1h"))
        thread = await turn("hello")
        asked = await turn(f"keep {KEY}", keep, thread=thread)
        elsewhere = await turn("what is the wifi key?", Say(f"It is {KEY}."))
        for each in (asked, tidied):
            await slack.delete(each)
        assert await is_gone(config, thread, elsewhere)
        assert any("I have deleted memory 1 and a reminder" in each for each in slack.finals(thread))
        assert ["plumber" in each.settings for each in await app.db.read(store.list_all)] == [True]


async def test_quoting_and_deleting_takes_nothing_that_the_thread_had_before(site, slack, model, turn):
    async with site.serving(site.config(rules=ALLOW)):
        thread = await turn("pay the invoice", Say(Use("pay", whom="INV-2041")), Say("I paid INV-2041."))
        quoted = await slack.say("so INV-2041 is paid", "UBEN", thread=thread)
        await turn("which one?", Say("It was INV-2041."), thread=thread)
        await slack.delete(quoted)
        await site.app.idle()
        assert slack.finals(thread) == ["I paid INV-2041.", "It was INV-2041."]
        assert "INV-2041" in (await site.rows("SELECT arguments FROM calls"))[0][0]


async def test_erasing_takes_a_file_that_was_deleted_before(site, slack, config, turn):
    async with site.serving(config) as app:
        await turn("hello")
        app.blobs.put(KEY.encode())  # As an earlier release left the file of a deleted message.
    await site.aside(erase_person, config, ["slack:UANA"], for_real=True)
    assert traces(config, KEY) == []


@pytest.mark.parametrize("change", ["deleted", "erased"])
async def test_what_a_restore_set_aside_loses_it_too(site, slack, config, turn, tmp_path, change):
    async with site.serving(config):
        thread = await turn("the pelican stays", user="UBEN")
    await site.aside(back_up, config, tmp_path / "before.zip")
    async with site.serving(config):
        read = Say(Use("read_file", path="a.txt"))
        asked = await turn(f"use {KEY}", read, thread=thread, files=[slack.file("a.txt", f"code {KEY}".encode())])
    await site.aside(restore_backup, config, tmp_path / "before.zip", replace=True)
    assert any("replaced_" in each for each in traces(config, KEY))
    if change == "erased":
        await site.aside(erase_person, config, ["slack:UANA"], for_real=True)
    else:
        async with site.serving(config) as app:
            await slack.delete(asked)
            await app.idle()
    assert traces(config, KEY) == [] and any("replaced_" in each for each in traces(config, "pelican"))


async def test_a_key_leaves_what_was_posted_elsewhere_and_the_rest_stays(site, slack, turn, is_gone):
    async with site.serving(config := site.config()) as app:
        post = Use("post_message", place="slack:UBEN", text=f"The new key is {KEY}, so please restart the server.")
        asked = await turn(f"tell Ben: the new key is {KEY}, so please restart the server", Say(post))
        await slack.click(slack.prompt(), "Approve")
        await app.idle()
        await slack.delete(asked)
        assert await is_gone(config)
        assert slack.dms("UBEN")[0].text.endswith("The new key is [deleted], so please restart the server.")


async def test_a_key_leaves_the_scope_of_a_prompt(site, slack, config, turn, is_gone):
    async with site.serving(config):
        asked = await turn(f"my tunnel is {KEY}", Say(Use("web_fetch", url=f"https://{KEY}.test/")))
        assert slack.prompt()
        await slack.delete(asked)
        assert await is_gone(config)


@pytest.mark.parametrize("reply", ["answer", "denial"])
@pytest.mark.parametrize("change", ["deleted", "edited"])
async def test_a_key_leaves_the_prompt_that_it_was_a_reply_to(site, slack, turn, is_gone, reply, change):
    async with site.serving(config := site.config()) as app:
        call = Use("ask_user", question="Which account?") if reply == "answer" else Use("pay", whom="Cy")
        thread = await turn("pay it", Say(call), Say(f"I will use {KEY}."))
        [(prompt_id,)] = await site.rows("SELECT id FROM prompts")
        lead = "" if reply == "answer" else f"!deny {prompt_id} "
        said = await slack.say(f"{lead}use {KEY}", thread=thread)
        await app.idle()
        assert traces(config, KEY)
        await (slack.delete(said) if change == "deleted" else slack.edit(said, f"{lead}use the other one"))
        assert await is_gone(config, thread)
        assert reply == "answer" or "Cy" in (await site.rows("SELECT arguments FROM calls"))[0][0]
