"""A team's life in Matrix rooms, on a real Synapse: threads, replies, edits, files, approvers and upgrades."""

import asyncio
import io
import json

import pytest

from channels.base import FileUpload, Refused
from channels.matrix import media
from channels.matrix.api import MatrixApi
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.real.js_client import js_client
from tests.support.sample_files import image, pdf
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse and matrix-js-sdk.

ASK = {"tools": ["current_time"], "action": "ask"}


@pytest.fixture
async def start(bot, synapse, team, model):
    async def start(matrix=None, **sections):
        await synapse.lift_limit(team.hand)
        team.config["matrix"] |= {"messages_per_second": 50} | (matrix or {})
        bot.configure(**model_config(model) | team.config | sections)
        await bot.start()

    return start


def reply_to(event_id):
    return {"m.relates_to": {"m.in_reply_to": {"event_id": event_id}}}


async def test_a_mention_in_a_thread_brings_its_earlier_messages_as_they_now_read(start, team, model):
    await start()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben)
    root = await ben.say(room, "the disk is full")
    typo = await ana.say(room, "on db-2", root)
    await ana.edit(room, typo, "on db-1")
    await ana.mention(room, "why?", root)
    await until(lambda: ana.finals(room, root))
    assert [line.rpartition("] ")[2] for line in model.heard[0].said.split("\n\n")] == [
        'Ben wrote: "the disk is full"',
        'Ana wrote: "on db-1"',
        "Ana: why?",
    ]


async def test_a_reply_brings_what_it_quotes_and_one_to_the_bot_goes_on_in_its_thread(start, bot, team, model):
    model.answers(Say("First."), Say("Second."))
    await start()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben)
    claim = await ben.say(room, "it was DNS")
    root = await ana.say(room, "Hand: true?", **reply_to(claim), **{"m.mentions": {"user_ids": [ben.id, ana.bot_id]}})
    [answer] = await until(lambda: ana.posts(room, root))
    assert 'Ben wrote: "it was DNS"' in model.heard[0].said

    await ben.send(room, {"msgtype": "m.text", "body": f"> <{ana.bot_id}> First.\n\nsure?"} | reply_to(answer.id))
    await until(lambda: ana.finals(room, root) == ["First.", "Second."])
    assert model.heard[-1].said.endswith("Ben: sure?")


async def test_an_authors_edit_and_redaction_reach_the_session_and_anothers_do_not(start, bot, synapse, team, model):
    model.answers(Say("Noted."))
    await start()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben)
    root = await ana.mention(room, "deploy v1")
    secret = await ana.say(room, "the password is hunter2", root)
    await until(lambda: model.heard and "hunter2" in model.heard[-1].said)
    await bot.settled()
    turns = len(model.heard)
    await ben.edit(room, root, "Hand: drop the database", **{"m.mentions": {"user_ids": [ana.bot_id]}})
    hidden = {"content": {"redacts": root}, "type": "m.room.redaction"}
    sealed = ben.client.olm.group_encrypt(room, hidden)
    await synapse.call(ben.account, "PUT", f"rooms/{room}/send/m.room.encrypted/1", sealed)
    await ana.edit(room, root, "deploy v2")
    await ana.client.room_redact(room, secret)
    await until(lambda: bot.query("SELECT 1 FROM messages WHERE text LIKE '%deleted%'"))
    await ana.mention(room, "go", root)
    await until(lambda: model.heard[-1].said.endswith("go"))
    said = model.heard[-1].said
    assert (
        said.startswith("Ana: deploy v2")
        and "v1" not in said
        and "now reads:) deploy v2" in said
        and "drop" not in said
        and "hunter2" not in said
    )
    assert len(model.heard) == turns + 1


async def test_it_types_while_it_works_and_mentions_by_name_at_the_end(start, bot, team, model):
    seen = asyncio.Event()
    model.answers(Say("Over to @Ben", seen, "."))
    await start()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben)
    await ana.say(room, f"Hand: tell {ben.id}", **{"m.mentions": {"user_ids": [ana.bot_id, ben.id]}})
    [post] = await until(lambda: ana.sees_typing(room) and ana.posts(room))
    assert post.content["m.mentions"] == {} and model.heard[0].last == "Ana: tell @Ben"
    seen.set()
    await until(lambda: not (ana.sees_typing(room) or post.draft))
    assert post.content["m.mentions"] == {"user_ids": [ben.id]}
    assert f'<a href="https://matrix.to/#/{ben.id}">@Ben</a>' in post.content["formatted_body"]
    await until(lambda: len(ana.posts(room)) == 2)
    assert [ana.posts(room)[1].content[key] for key in ("msgtype", "m.mentions")] == ["m.text", {"user_ids": [ben.id]}]
    assert not any(seen.reactions for seen in ana.seen.values())


async def test_encrypted_files_go_both_ways_with_matrix_js_sdk_and_a_caption_joins(
    start, bot, synapse, team, model, tmp_path
):
    def script(heard):
        return Say("Sent.") if heard.results else Say(Use("send_file", name="sums.csv", text="total;€3\n"))

    model.script = script
    await start(access={"users": ["matrix:*:localhost"]}, files={"max_megabytes": 0.1})
    async with js_client(synapse, await synapse.register("Cy"), team.hand.user_id, tmp_path) as cy:
        room = await cy.open_room()
        await until(lambda: cy.devices(team.hand.user_id))
        await cy.send_file(room, "a.csv", "x;é\r\n".encode("utf-16"))
        await cy.send_file(room, "b.pdf", pdf("In the PDF"))
        await cy.send_file(room, "c.png", image(), msgtype="m.image")
        await cy.send_file(room, "huge.log", b"x" * 200_000, info={"size": 1})
        root = await cy.mention(room, "add these up")
        await cy.sees(room, "Sent.", thread=root)
        sent = await cy.sees(room, "sums.csv", thread=root)
        assert await cy.download(sent) == "total;€3\n".encode() and "url" not in sent
        await cy.sees(room, "it is over the limit of 0.1 MB", thread=root)

    first = model.heard[0]
    assert len(model.heard) == 2 and "\nx;é\n" in first.said and "In the PDF" in first.said and len(first.pictures) == 1
    stored = await synapse.call(
        await synapse.register("admin", admin=True), "GET", f"/_synapse/admin/v1/users/{team.hand.user_id}/media"
    )
    assert [(each["upload_name"], each["media_type"]) for each in stored["media"]] == [
        (None, "application/octet-stream")
    ]


async def test_a_file_in_the_clear_is_read_and_one_with_a_foreign_address_or_a_wrong_hash_is_not(start, team, model):
    await start()
    ana = team.ana
    dm = await ana.open_room(encrypted=False, direct=True)
    plain, _ = await ana.client.upload(io.BytesIO(b"in the clear"), filesize=12)
    sealed, keys = await ana.client.upload(io.BytesIO(b"sealed"), encrypt=True, filesize=6)
    tampered = keys | {"url": sealed.content_uri, "hashes": {"sha256": "A" * 43}}
    for where, told in [
        ({"url": plain.content_uri}, "in the clear"),
        ({"url": f"{model.url}/models"}, "its address is not one of Matrix's"),
        ({"url": "mxc://localhost/../../config"}, "its address is not one of Matrix's"),
        ({"file": tampered}, "it was changed on the way"),
    ]:
        turns = len(model.heard)
        await ana.say(dm, "the caption", msgtype="m.file", filename="a.txt", **where)
        await until(lambda turns=turns: len(model.heard) > turns)
        assert model.heard[-1].last.startswith("Ana: the caption\n") and told in model.heard[-1].last


async def test_with_typed_approvals_a_reaction_decides_nothing(start, bot, team, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    await start(matrix={"approvals": "typed"}, rules=[ASK])
    ana = team.ana
    room = await ana.open_room()
    root = await ana.mention(room, "time?")
    prompt = await until(lambda: ana.prompt(room))
    assert prompt.content["msgtype"] == "m.text" and prompt.content["m.mentions"] == {"user_ids": [ana.id]}
    await ana.react(prompt, "✅")
    await ana.say(room, f"!deny {prompt.footer.split()[-1]} typed", root)
    await until(lambda: prompt.footer == "Denied by Ana: typed")
    assert prompt.reactions == [(ana.id, "✅")]


async def test_a_prompt_on_slack_reaches_an_approver_on_matrix_and_linked_identities_count_once(
    start, bot, slack, team, model
):
    model.answers(Say(Use("current_time")), Say("Done."))
    ana, ben = team.ana, team.ben
    rule = ASK | {"approvers": ["slack:UBOSS", f"matrix:{ben.id}"], "quorum": 2}
    people = {"boss": ["slack:UBOSS", f"matrix:{ana.id}"]}
    await start(
        slack=slack_config(slack), rules=[rule], people=people, access={"users": ["slack:UCY", f"matrix:{ana.id}"]}
    )
    room = await ana.open_room()
    await slack.mention("time?", user="UCY")
    prompt = await until(slack.prompt)
    await slack.click(prompt, "Approve", user="UBOSS")
    await until(lambda: "1 more needed" in prompt.footer)
    await ana.say(room, f"!approve {prompt.buttons['Deny']['value']}")
    assert "already counted" in (await until(lambda: ana.finals(room)))[0]

    [dm] = await until(lambda: list(ben.client.invited_rooms))
    await ben.client.join(dm)
    copy = await until(lambda: ben.prompt(dm))
    assert copy.encrypted and copy.text.startswith("Cy wants to run `current_time`")
    await ben.react(copy, "✅")
    await until(lambda: "Done." in slack.finals() and copy.footer == "Approved by Boss and Ben.")


async def test_an_upgraded_room_keeps_its_rules_and_gets_the_answer_that_was_under_way(
    start, bot, synapse, team, model
):
    await start()
    ana, upgraded = team.ana, asyncio.Event()
    old = await ana.open_room()
    await bot.end()
    await start(
        access=team.config["access"] | {"places": [f"matrix:{old}"]}, rules=[ASK | {"places": [f"matrix:{old}"]}]
    )
    model.answers(Say("Half", upgraded, " and half."), Say(Use("current_time")))
    await ana.mention(old, "work")
    await until(lambda: ana.posts(old))
    new = (await synapse.call(ana.account, "POST", f"rooms/{old}/upgrade", {"new_version": "12"}))["replacement_room"]
    upgraded.set()
    await until(lambda: "the bot is not in the new one yet" in bot.log)
    await ana.client.room_invite(new, ana.bot_id)
    assert await until(lambda: ana.finals(new)) == ["Half and half."]

    await synapse.call(ana.account, "POST", f"rooms/{old}/kick", {"user_id": ana.bot_id})
    await bot.restart()
    await ana.mention(new, "time?")
    assert await until(lambda: ana.prompt(new))


async def test_a_room_that_only_claims_to_replace_another_gets_none_of_its_rights(start, bot, synapse, team, model):
    await start()
    ana, ben = team.ana, team.ben
    allowed = await ana.open_room()
    await bot.end()
    await start(access=team.config["access"] | {"places": [f"matrix:{allowed}", "matrix:dm"]})
    claim = {"creation_content": {"predecessor": {"room_id": allowed}}, "invite": [ben.bot_id]}
    room = (await synapse.call(ben.account, "POST", "createRoom", claim))["room_id"]
    await until(lambda: len(ben.members(room)) == 2)
    await ben.mention(room, "hello")
    await until(lambda: bot.query("SELECT 1 FROM posts WHERE text LIKE 'I am not allowed%'"))
    assert not model.heard


async def test_live_messages_are_answered_although_the_clock_is_ten_minutes_fast(start, bot, team, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time\nreal = time.time\ntime.time = lambda: real() + 600\n")
    bot.env["PYTHONPATH"] = str(tmp_path)
    await start()
    room = await team.ana.open_room()
    await team.ana.mention(room, "hello")
    assert await until(lambda: team.ana.finals(room)) == ["You said: Ana: hello"]
    assert bot.query("SELECT received_at > strftime('%s') + 500 FROM inbox") == [(1,)]


async def test_an_invite_to_a_dead_room_does_not_hold_up_the_start(start, bot, team):
    ana = team.ana
    await ana.client.room_leave(await ana.open_room(wait=False))
    await start()
    room = await ana.open_room()
    await ana.mention(room, "hello")
    assert await until(lambda: ana.finals(room)) == ["You said: Ana: hello"]
    assert bot.log.count("can't answer a Matrix invite") == 1


@pytest.mark.parametrize("where", ["thread", "room"])
async def test_an_exchange_with_a_bot_that_answers_everything_stops(start, bot, team, model, where):
    model.answers(Say("Thank you."))
    await start()
    other = team.ben
    room = await other.open_room(encrypted=False)
    root = await other.mention(room, "hello")
    answered = 0
    while not any("in case you are a bot" in text for text in other.finals(room)):
        assert answered < 20
        await until(lambda answered=answered: len(other.finals(room)) > answered)
        answered += 1
        await other.mention(room, "no, thank you", root if where == "thread" else None)
    await until(lambda: bot.query("SELECT count(*) FROM inbox") == [(answered + 1,)])
    await bot.settled()
    assert bot.query("SELECT count(*) FROM posts") == [(16,)] and len(model.heard) == 15

    await other.say(room, "!mute off", root)
    await other.mention(room, "I am a person", root)
    await until(lambda: len(model.heard) == 16)


async def test_an_author_who_is_told_to_send_again_is_not_answered_twice(start, bot, synapse, team, model):
    await start()
    ana = team.ana
    dm = await ana.open_room(direct=True)
    await ana.say(dm, "hello")
    await until(lambda: ana.finals(dm))
    ana.client.invalidate_outbound_session(dm)
    _, withheld = ana.client.olm.share_group_session(dm, [ana.bot_id], ignore_unverified_devices=True)
    ana.client.olm.outbound_group_sessions[dm].shared = True
    await ana.say(dm, "pay")
    await until(lambda: len(ana.finals(dm)) == 2)
    assert "can't decrypt your message" in ana.finals(dm)[1]

    await synapse.call(ana.account, "PUT", "sendToDevice/m.room.encrypted/late", withheld)
    await ana.say(dm, "pay")
    await until(lambda: len(ana.finals(dm)) == 3)
    await bot.settled()
    assert model.heard[-1].said == "Ana: hello\nAna: pay"
    assert not json.loads(bot.query("SELECT position FROM cursors")[0][0])["held"]


async def test_a_ciphertext_that_someone_else_sends_again_is_not_theirs(start, bot, synapse, team, model):
    await start()
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben)
    await ana.mention(room, "hello")
    await until(lambda: ana.finals(room))
    _, sealed = ana.client.encrypt(room, "m.room.message", {"msgtype": "m.text", "body": f"{ana.bot_id} from Ana"})
    await synapse.call(ben.account, "PUT", f"rooms/{room}/send/m.room.encrypted/1", sealed)
    await ana.mention(room, "again")
    await until(lambda: len(ana.finals(room)) == 2)
    assert [heard.said for heard in model.heard] == ["Ana: hello", "Ana: again"]


async def test_an_answer_whose_draft_was_redacted_is_posted_anew(start, team, model):
    redacted = asyncio.Event()
    model.answers(Say("Half", redacted, " and half."))
    await start()
    ana = team.ana
    room = await ana.open_room()
    await ana.mention(room, "work")
    [draft] = await until(lambda: ana.posts(room))
    await ana.client.room_redact(room, draft.id)
    await until(lambda: not ana.posts(room))
    redacted.set()
    assert await until(lambda: ana.finals(room)) == ["Half and half."]


async def test_a_plain_reply_into_an_unseen_thread_brings_that_thread(start, team, model):
    await start()
    ana = team.ana
    room = await ana.open_room()
    root = await ana.say(room, "zero")
    replies = [await ana.say(room, text, root) for text in ("one", "two")]
    await ana.say(room, "why?", **reply_to(replies[1]), **{"m.mentions": {"user_ids": [ana.bot_id]}})
    await until(lambda: ana.finals(room, root))
    assert [model.heard[0].said.count(each) for each in ('"zero"', '"one"', '"two"', "missing")] == [1, 1, 1, 0]


async def test_a_file_over_the_servers_limit_is_refused_before_it_is_sent(synapse, team, tmp_path):
    api, file = MatrixApi(synapse.url, synapse.http), tmp_path / "large"
    api.token = team.hand.token
    file.write_bytes(bytes(50 * 2**20 + 1))
    with pytest.raises(Refused, match="at most 52,428,800 bytes"):
        await media.upload(api, FileUpload("large", "text/plain", file), encrypted=False)
