"""Places in which the bot answers unasked."""

import asyncio

import pytest
from aiohttp import web

from tests.support.fakes.model import Say, Use
from tests.support.fakes.transcription import recording
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

HELP = {"slack:#general": {"respond": "top_level"}}
ALERTS = {"slack:C1": {"bots": ["slack:BMON"], "pattern": "FIRING", "cooldown": "1h"}}


def alert(slack, text, bot="BMON", **more):
    attached = [{"title": text, "text": "p99 is 4 s"}]
    return slack.say("", user=None, subtype="bot_message", bot_id=bot, username="Monitor", attachments=attached, **more)


async def test_a_new_question_is_answered_in_its_thread_and_then_it_is_a_conversation(start, slack, model):
    app = await start(places=HELP)
    thread = await slack.say("How do I get VPN access?")
    await slack.say("And elsewhere?", channel="COPS")
    await app.idle()
    assert slack.finals() == slack.finals(thread) == ["You said: Ana: How do I get VPN access?"]
    assert "[SILENT]" in model.heard[0].system

    await slack.say("Thanks, and Wi-Fi?", thread=thread)
    await app.idle()
    await slack.say("I can help with that.", "UBEN", thread=thread)
    await slack.edit(slack.add("An old one", ago=999).ts, "An old one, edited")
    await app.idle()
    assert len(model.heard) == 2 and "[SILENT]" not in model.heard[1].system


async def test_silence_leaves_no_trace_in_the_channel(start, slack, model):
    app = await start(places=HELP, tasks={"follow_ups": True}, access={"rate_limit": {"requests": 2}})
    model.answers(Say("Let me see.", 0.7, Use("current_time")), Say("**[SILENT]**", 0.7))
    thread = await slack.say("Lunch, anyone?")
    await app.idle()
    await slack.say("At 12.", thread=thread)
    await slack.say("Hello?", "UGUEST")
    await app.idle()
    await slack.say("One too many")
    await app.idle()
    assert len(model.heard) == 3 and all("[SILENT]" in each.system for each in model.heard)
    assert not slack.posts() and not slack.private and not slack.message(thread).reactions

    model.answers(Say("Gladly."))
    await slack.edit(thread, "Lunch, <@UBOT>?")
    await app.idle()
    assert slack.finals(thread) == ["Gladly."]


async def test_a_failure_on_a_remark_goes_to_the_admins_and_not_to_the_channel(start, slack, model):
    app = await start(places=HELP, access={"admins": ["slack:UBOSS"]})
    model.script = lambda _: web.json_response({"error": {"message": "No."}}, status=401)
    for text in ("Good morning", "lol"):
        await slack.say(text)
        await app.idle()
    [warning] = slack.posts()
    assert warning.channel == "DUBOSS" and "I left a message in <#C1> unanswered" in warning.text


async def test_a_voice_notes_quote_comes_only_with_an_answer(start, slack, model, ears):
    app = await start(places=HELP, **ears.added_to(model_config(model)))
    model.answers(Say("[SILENT]"), Say("Ask IT."))
    for words in ("Hello all.", "VPN?"):
        await slack.say("", files=[slack.file("a", recording(words), "audio/ogg", subtype="slack_audio")])
        await app.idle()
    assert slack.finals() == ["> 🎙️ VPN?\n\nAsk IT."]


async def test_the_thread_of_an_alert_that_got_no_answer_is_no_conversation(start, slack, model):
    app = await start(places=ALERTS)
    model.answers(Say("[SILENT]"))
    thread = await alert(slack, "FIRING: latency")
    await app.idle()
    await slack.say("On it.", "UBEN", thread=thread)
    await app.idle()
    assert len(model.heard) == 2 and not slack.posts()


async def test_a_mention_in_the_middle_of_a_silent_turn_is_answered(start, slack, model):
    app, go = await start(places=HELP), asyncio.Event()
    model.answers(Say(go, "[SILENT]"), Say("Here I am."))
    thread = await slack.say("Hm.")
    await until(lambda: model.heard)
    await until(lambda: slack.mention("you there?", thread=thread))
    await until(lambda: slack.messages[-1].reactions)
    go.set()
    await app.idle()
    assert slack.finals() == ["Here I am."]


async def test_a_turn_that_did_something_does_not_keep_silent(start, slack, model):
    app = await start(places=HELP, rules=[{"tools": ["remember"], "action": "allow"}])
    model.answers(Say(Use("remember", text="Ana is away.")), Say("[SILENT]"))
    await slack.say("I am away.")
    await app.idle()
    assert ["✓ remember" in each.footer for each in slack.posts()] == [True]


async def test_a_listed_apps_alert_starts_one_turn_however_often_it_is_repeated(start, slack, model):
    app = await start(places=ALERTS)
    await alert(slack, "RESOLVED: latency")
    await alert(slack, "FIRING: spam", bot="BELSE")
    await slack.say("FIRING, says a person")
    await app.idle()
    thread = await alert(slack, "FIRING: latency")
    await app.idle()
    await slack.redeliver(thread)
    await alert(slack, "FIRING: in the thread", thread=thread)
    await alert(slack, "FIRING: latency")
    await app.idle()
    assert len(slack.finals(thread)) == len(slack.posts()) == len(model.heard) == 1
    assert model.heard[0].last.startswith("[The app Monitor posted this. No person wrote it")
    assert "FIRING: latency\np99 is 4 s" in model.heard[0].last

    await slack.say("Is it bad?", "UBEN", thread=thread)
    await app.idle()
    assert "FIRING: latency" in model.heard[1].said


async def test_different_alerts_within_the_cooldown_share_the_turn_after_it_even_across_a_restart(bot, slack, model):
    bot.configure(**model_config(model), slack=slack_config(slack), places=ALERTS)
    await bot.start()
    threads = []
    for text in ("latency", "disk", "disk", "memory"):
        threads.append(await alert(slack, f"FIRING: {text}"))
        await bot.settled()
    assert len(model.heard) == 1
    [(wait,)] = bot.query("SELECT wake_at - created_at FROM sessions WHERE wake_at IS NOT NULL")
    assert 3000 < wait <= 3600

    await bot.end()
    bot.query("UPDATE sessions SET wake_at = wake_at - 3600")
    await bot.start()
    await until(lambda: slack.finals(threads[1]))
    await bot.settled()
    assert [model.heard[-1].said.count(f"FIRING: {text}") for text in ("latency", "disk", "memory")] == [0, 1, 1]
    assert len(model.heard) == len(slack.posts()) == 2


async def test_an_alert_has_only_the_places_rights_whatever_user_its_app_has(start, slack, model):
    rules = [
        {"users": ["slack:*"], "action": "allow"},
        {"tools": ["forget"], "places": ["slack:C1"], "action": "allow"},
    ]
    app = await start(places=ALERTS, rules=rules, access={"admins": ["slack:UBOSS"]})
    model.answers(Say(Use("forget", number=7), Use("remember", text="Latency.")), Say("Done."))
    await slack.say("!pause FIRING <@UBOT>", "UBOSS", bot_id="BMON", bot_profile={"name": "Monitor"})
    prompt = await until(slack.prompt)
    assert prompt.text.startswith("Monitor wants to run `remember`") and "For an admin to decide" in prompt.footer
    await slack.click(prompt, "Approve", "UANA")
    await app.idle()
    assert slack.prompt() and "remind" not in model.heard[0].tools
    await slack.click(prompt, "Approve", "UBOSS")
    await app.idle()
    assert model.heard[-1].results == ["Error: There is no memory 7 here.", "Kept as memory 1."]


@pytest.mark.parametrize(
    ("written", "told"),
    [({"bots": ["slack:*"]}, "not one bot"), ({"pattern": "x"}, "under bots"), ({"pattern": "("}, "no regular")],
)
def test_a_watch_that_makes_no_sense_is_refused(configured, written, told):
    with pytest.raises(ValueError, match=told):
        configured(places={"slack:C1": written})
