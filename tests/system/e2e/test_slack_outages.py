"""Slack and the bot lose each other, and what was said meanwhile is still answered."""

import asyncio

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until


async def test_a_silent_socket_shows_in_readiness_is_replaced_and_is_caught_up_on(bot, slack, model):
    async def not_ready():
        return not await bot.is_ready()

    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    thread = await slack.mention("before")
    await slack.say("before", channel="D1")
    await bot.settled()

    slack.courier.fall_silent()
    slack.add("in the thread", thread=thread)
    slack.add("in the DM", channel="D1")
    slack.add("chatter", user="UBEN")
    slack.add("<@UBOT> in the channel", user="UBEN")
    await until(not_ready)
    await until(lambda: "Failed to connect" in bot.log)  # With no traceback, which the fixture checks.
    slack.courier.accepting = True
    await until(lambda: len(slack.finals()) == 5)
    await until(bot.is_ready)
    await bot.settled()
    missed = ["Ana: in the DM", "Ana: in the thread", "Ben: in the channel"]
    assert sorted(heard.last for heard in model.heard) == ["Ana: before"] * 2 + missed


async def test_after_a_restart_a_follow_up_needs_no_mention_whether_it_was_missed_or_not(bot, slack, model):
    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    thread = await slack.mention("one")
    await bot.settled()
    await bot.end()
    slack.add("two", thread=thread)

    await bot.start()
    await until(lambda: len(slack.finals()) == 2)
    await slack.redeliver(thread)
    await slack.say("three", thread=thread)
    await bot.settled()
    assert len(slack.finals()) == 3 and model.heard[-1].said == "Ana: one\nAna: two\nAna: three"


async def test_a_native_stream_whose_start_was_never_recorded_becomes_the_whole_answer(bot, slack, model):
    async def kill(_):
        del slack.after["chat.startStream"]
        bot.process.kill()
        await asyncio.Event().wait()

    slack.after["chat.startStream"] = kill
    model.answers(Say("The first half", asyncio.Event()), Say("A whole new answer."))
    bot.configure(**model_config(model), slack=slack_config(slack) | {"streaming": "native"})
    await bot.start()
    await slack.mention("hello")
    [half] = await until(slack.posts)

    await bot.restart()
    await bot.settled()
    assert (slack.posts(), half.text, half.streaming) == ([half], "A whole new answer.", False)


async def test_a_question_and_its_attachment_outlive_a_kill(bot, slack, model):
    model.answers(
        Say(Use("ask_user", question="Which?", choices=["a", "b"])), Say(Use("send_file", name="a.txt")), Say("Sent.")
    )
    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    thread = await slack.mention("hello", files=[slack.file("a.txt", b"kept")])
    question = await until(slack.prompt)

    await bot.restart()
    await slack.click(question, "b")
    await bot.settled()
    assert model.heard[-1].results[0] == "Ana answered: b" and slack.shared() == [("a.txt", b"kept", thread)]


async def test_a_missed_request_comes_with_its_replies_and_a_missed_stop_spares_a_newer_request(bot, slack, model):
    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    thread = await slack.mention("one")
    await bot.settled()
    await bot.end()
    slack.add("!stop", thread=thread)
    missed = slack.add("<@UBOT> drop the table").ts
    slack.add("wait, do not", thread=missed)

    looking, released = asyncio.Event(), asyncio.Event()
    slack.after["conversations.replies"] = lambda _: looking.wait()
    model.script = lambda heard: Say(released, "Done.")
    await bot.start()
    await slack.say("two", thread=thread)
    looking.set()
    await until(lambda: len(slack.finals(thread)) == 2 and model.streaming == 2)
    released.set()
    await bot.settled()
    assert ["missed an earlier message" in text or text for text in slack.finals(thread)[1:]] == [True, "Done."]
    assert any(heard.said.endswith("Ana: wait, do not") for heard in model.heard)
