"""The prompts that wait for the viewer."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from aiohttp import web

from bot.accounts import WEB
from bot.console.pages import Refusal, Visitor
from bot.http.waiting import waiting_for
from channels.contract import Choice, Decision
from channels.web import WebChannel
from storage import prompts
from storage.columns import new_id

_CHOICES: dict[str, Choice] = {each: each for each in get_args(Choice)}
SETTLE_SECONDS = 2.0
"""How long the next page waits for the decision to have had its effect."""


async def listing(visitor: Visitor) -> web.Response:
    app = visitor.app
    viewer = replace(visitor.viewer, sight=await visitor.sight())
    return await visitor.show("prompts", found=await app.db.read(waiting_for, app.services.directory, viewer))


async def decide(visitor: Visitor) -> web.Response:
    """It goes through the inbox like a click in chat, and is judged there."""
    app, viewer, form = visitor.app, visitor.viewer, visitor.form
    before, channel = await app.db.read(prompts.get, form.get("prompt", "")), app.channels[WEB]
    choice: Choice | None = "answer" if "option" in form else _CHOICES.get(form.get("choice", ""))
    if not (before and choice):
        raise Refusal("There is no such prompt.", 404)
    assert isinstance(channel, WebChannel)
    text = form.get("option", form.get("reason", ""))[:2000]
    await channel.decide(Decision(viewer.place, "", new_id(), viewer.person.id, before.id, choice, text))
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            while await app.db.read(prompts.get, before.id) == before:
                await asyncio.sleep(0.05)
    return visitor.go_to("prompts")
