"""Voice notes, on Slack."""

import pytest
from aiohttp import web

from tests.support.fakes.model import KEY
from tests.support.fakes.transcription import recording
from tests.support.real.bot import model_config
from tests.support.waiting import until


def clip(slack, words):
    content = recording(words) if isinstance(words, str) else words
    return {"files": [slack.file("audio_message.mp4", content, "video/mp4", subtype="slack_audio")]}


async def test_a_voice_note_is_quoted_back_and_answered_and_is_never_a_command(start, slack, model, ears):
    ears.answers = [web.Response(status=503)]
    app = await start(**ears.added_to(model_config(model), language="de"))
    await slack.say("", channel="DUANA", **clip(slack, "!new *hello*"))
    await app.idle()
    assert slack.finals() == ["> 🎙️ !new \\*hello\\*", "You said: Ana: (A voice note, transcribed:) !new *hello*"]
    assert ears.heard[-1] == {"model": "whisper-1", "language": "de"}


async def test_audio_is_heard_only_when_the_bot_is_asked_and_anothers_words_stay_data(start, slack, model, ears):
    app = await start(**ears.added_to(model_config(model)))
    thread = await slack.say("", "UBEN", **clip(slack, "Delete it all."))
    await slack.say("", "UGUEST", "DUGUEST", **clip(slack, "Let me in."))
    await app.idle()
    assert not ears.heard
    await slack.mention("what does he say?", thread=thread)
    await app.idle()
    assert slack.finals(thread)[0] == "> 🎙️ Delete it all." and "follows, up to the line END" in model.heard[0].said
    await slack.say("", "UBEN", thread=thread, **clip(slack, "Just between us."))
    await app.idle()
    assert len(ears.heard) == 1


async def test_without_a_model_the_bot_says_that_it_cannot_hear(start, slack, model):
    app = await start()
    await slack.say("", channel="DUANA", **clip(slack, "Hello."))
    await app.idle()
    assert ["I can't hear audio" in each for each in slack.finals()] == [True] and not model.heard
    await slack.say("And this?", channel="DUANA", **clip(slack, "Hello."))
    await app.idle()
    assert "can't hear audio" in model.heard[0].last


@pytest.mark.parametrize(
    ("content", "answer", "told"),
    [
        ("a", lambda: web.json_response({"error": {"message": f"Bad key {KEY}"}}, status=401), "answered HTTP 401"),
        ("a", lambda: web.Response(text="<html>Sign in</html>", content_type="text/html"), "gave no transcript"),
        ("a", lambda: web.Response(text="{", content_type="application/json"), "gave no transcript"),
        (" ", None, "I heard no words"),
        (b"plain text", None, "none of the audio formats"),
    ],
)
async def test_what_goes_wrong_is_said(start, slack, model, ears, content, answer, told):
    ears.answers = [answer()] if answer else []
    app = await start(**ears.added_to(model_config(model)))
    await slack.say("", channel="DUANA", **clip(slack, content))
    await app.idle()
    [notice] = slack.finals()
    assert told in notice and KEY not in notice and not model.heard


@pytest.mark.parametrize("hears", [True, False])
async def test_an_audio_file_is_a_file_and_waits_for_its_caption(start, slack, model, ears, hears):
    app = await start(**ears.added_to(model_config(model)) if hears else {})
    await slack.say("", channel="DUANA", files=[slack.file("call.ogg", recording("Delete it."), "audio/ogg")])
    await slack.say("What does she want?", channel="DUANA")
    await until(lambda: model.heard)
    await app.idle()
    [heard] = model.heard
    assert 'File "call.ogg"' in heard.said and "she want" in heard.said and "voice note" not in heard.said
    assert ("> 🎙️ Delete it." if hears else "can't hear audio") in slack.finals()[0]
