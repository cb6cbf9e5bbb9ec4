"""Thumbs up and down on the bot's answers."""

import time

from storage.queries import feedback, turns


async def test_thumbs_are_stored_by_person_and_turn(start, slack, database_url):
    async def verdicts():
        await app.idle()
        found = [each.feedback for each in await app.db.read(feedback.latest_ratings, 0)]
        texts = [(await app.db.read(turns.get, each.turn_id)).result[-3:] for each in found]
        return sorted((text, each.person.name, each.value) for text, each in zip(texts, found, strict=True))

    app = await start(database=database_url)
    thread = await slack.mention("one")
    await app.idle()
    for text in ("two", "!status"):
        await slack.say(text, thread=thread)
        await app.idle()
    one, two, notice = slack.posts()
    for message, name, user in [
        (one, "+1", "UANA"),
        (one, "-1::skin-tone-3", "UBEN"),
        (two, "+1", "UANA"),
        (two, "-1", "UANA"),
        (two, "tada", "UBEN"),
        (two, "+1", "UGUEST"),
        (notice, "+1", "UBEN"),
        (slack.message(thread), "+1", "UBEN"),
    ]:
        await slack.react(message, name, user)
    assert await verdicts() == [("one", "Ana", 1), ("one", "Ben", -1), ("two", "Ana", -1)]

    await slack.react(two, "-1", added=False)
    await slack.react(one, "+1", added=False)
    await slack.react(one, "+1", at=str(time.time() - 60))  # A late retry.
    assert await verdicts() == [("one", "Ben", -1), ("two", "Ana", 1)]
    assert len(slack.posts()) == 3
