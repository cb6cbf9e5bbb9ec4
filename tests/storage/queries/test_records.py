import asyncio
from dataclasses import replace

import pytest
from sqlalchemy.exc import IntegrityError

from storage.queries import calls, inbox, inputs, logins, messages, outbox, prompts, sessions, turns
from storage.records import (
    ApprovalRequirement,
    CallState,
    InputMode,
    Message,
    MessageRole,
    OutboxEntry,
    PendingMessage,
    Person,
    PostContent,
    PostKind,
    PostPart,
    PromptState,
    Thread,
    ToolCall,
    Turn,
    UserPrompt,
)

ANA = Person("slack:UANA", "Ana")
THREAD = Thread("slack", "C1", "1.0")


@pytest.fixture
async def turn(db):
    session = await db.write(sessions.create, THREAD, 0)
    turn = Turn("turn", session.id, (ANA,), "reply", 1_800_000_000.123456)
    await db.write(turns.add, turn)
    return turn


@pytest.fixture
async def call(db, turn):
    message = await db.write(
        messages.add, turn.session_id, Message(0, MessageRole.ASSISTANT, None, "", 0, turn_id=turn.id)
    )
    return await db.write(
        calls.add, ToolCall(0, turn.id, message, "c1", "pay", "{}", "same", False, "", CallState.PENDING, "")
    )


async def test_an_event_is_taken_once_and_a_handled_one_keeps_only_its_key(db):
    key = inbox.InboxKey("slack", "C1", "1.0", "message")
    assert sorted(await asyncio.gather(*(db.write(inbox.add, key, "hi", 0) for _ in range(5)))) == [False] * 4 + [True]
    [arrival] = await db.read(inbox.unhandled, "slack")
    assert await db.write(inbox.mark_handled, arrival.id)
    assert not await db.write(inbox.mark_handled, arrival.id)
    assert not await db.write(inbox.add, key, "hi", 0)
    assert await db.read(inbox.unhandled, "slack") == []
    assert await db.write(inbox.add, replace(key, revision="2"), "edited", 0)


async def test_a_session_has_one_active_turn(db, turn):
    assert await db.read(turns.active, turn.session_id) == turn
    with pytest.raises(IntegrityError):
        await db.write(turns.add, replace(turn, id="second"))
    await db.write(turns.save, replace(turn, ended_at=1))
    await db.write(turns.add, replace(turn, id="second"))
    assert [each.id for each in await db.read(turns.active_in, "slack", "C1")] == ["second"]


async def test_a_path_follows_one_branch_and_the_other_is_kept(db, turn):
    async def add(parent, text):
        return await db.write(
            messages.add,
            turn.session_id,
            Message(0, MessageRole.REQUEST, ANA, text, 0, turn_id=turn.id, parent_id=parent),
        )

    async def path(leaf, most=10):
        return [message.text for message in await db.read(messages.path, leaf, most)]

    root = await add(None, "root")
    left, right = await add(root, "left"), await add(root, "right")
    leaf = await add(left, "leaf")
    assert await path(leaf) == ["root", "left", "leaf"]
    assert await path(leaf, most=2) == ["left", "leaf"]
    assert await path(right) == ["root", "right"]
    assert await path(None) == []


async def test_any_text_can_be_stored(db, turn):
    await db.write(
        inputs.add,
        turn.session_id,
        PendingMessage(0, Person("x", "\0"), "a\0b\ud800 🧵 '); DROP TABLE inputs; :x %s", InputMode.PLAIN, 0),
    )
    [stored] = await db.read(inputs.unread, turn.session_id)
    assert (stored.text, stored.author.name) == ("a\ufffdb\ufffd 🧵 '); DROP TABLE inputs; :x %s", "\0")


async def test_of_competing_ends_to_a_prompt_one_wins(db, turn, call):
    prompt = UserPrompt(
        "abc234",
        turn.session_id,
        call.id,
        "pay",
        (ANA,),
        (ApprovalRequirement("r", ("role:oncall",), 2),),
        False,
        ("p",),
        9,
    )
    await db.write(prompts.add, prompt)
    ends = [replace(prompt, state=state) for state in PromptState if state is not PromptState.OPEN]
    won = await asyncio.gather(*(db.write(prompts.save_if_open, end) for end in ends))
    assert won.count(True) == 1
    assert await db.read(prompts.get, prompt.id) == ends[won.index(True)]


async def test_a_call_is_in_doubt_until_its_like_has_finished(db, turn, call):
    await db.write(calls.save, replace(call, state=CallState.UNKNOWN), 1)
    again = await db.write(calls.add, call)
    await db.write(calls.save, replace(again, state=CallState.DENIED), 2)
    assert await db.read(calls.has_unknown_outcome, "same", turn.session_id)
    assert not await db.read(calls.has_unknown_outcome, "other", turn.session_id)
    await db.write(calls.save, replace(again, state=CallState.DONE), 3)
    assert not await db.read(calls.has_unknown_outcome, "same", turn.session_id)


async def test_a_post_is_due_until_its_newest_revision_is_shown(db):
    post = OutboxEntry("m", THREAD, PostKind.REPLY, PostContent("one"), 0, draft=True)
    await db.write(outbox.add, post)
    await db.write(outbox.save_part, "m", PostPart(0, "m-0", "digest", "1.1"))
    assert await db.write(outbox.revise, "m", PostContent("two")) == 2
    await db.write(outbox.mark_shown, post)

    [due] = await db.read(outbox.due, "slack")
    assert due == replace(
        post, content=PostContent("two"), draft=False, revision=2, parts=(PostPart(0, "m-0", "digest", "1.1"),)
    )
    await db.write(outbox.mark_shown, due, "is_archived")
    assert await db.read(outbox.due, "slack") == []
    assert await db.read(outbox.count_refusals) == {"is_archived": 1}


async def test_due_sessions_are_those_of_our_accounts_whose_time_has_come(db):
    ids = {}
    for account, at in (("slack", 5), ("slack", 20), ("slack", None), ("terminal1", 5)):
        ids[account, at] = (await db.write(sessions.create, replace(THREAD, account=account), 0)).id
        await db.write(sessions.set_wake, ids[account, at], at)
    assert await db.read(sessions.due, ["slack"], 10) == ([ids["slack", 5]], 20)


async def test_a_login_link_works_once_and_for_a_while_and_is_no_cookie(db):
    link, late = [await db.write(logins.new_link, Person("web:admin", "Operator"), 0) for _ in range(2)]
    assert await db.read(logins.find, "cookie", link, 1) is None
    [cookie] = filter(None, await asyncio.gather(*(db.write(logins.redeem, link, 1) for _ in range(3))))
    assert (await db.read(logins.find, "cookie", cookie, 2)).person.id == "web:admin"
    assert await db.read(logins.find, "cookie", cookie, logins.COOKIE_SECONDS + 2) is None
    assert await db.write(logins.redeem, late, logins.LINK_SECONDS) is None


async def test_a_crowd_of_new_drafts_hides_neither_a_final_post_nor_a_draft_on_show(db):
    def add(conn):
        for number in range(50):
            thread = Thread("slack", "C1", str(number))
            outbox.add(conn, OutboxEntry(str(number), thread, PostKind.REPLY, PostContent("…"), 0, draft=number != 49))
        outbox.save_part(conn, "40", PostPart(0, "40-0", "", "ref"))

    await db.write(add)
    due = [int(post.marker) for post in await db.read(outbox.due, "slack")]
    assert due == [*range(outbox.MAX_NEW_DRAFTS), 40, 49]
