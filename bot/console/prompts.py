"""The console's page of the approvals and questions that wait for the person."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from aiohttp import web

from bot.console.pages import Refusal, Visitor
from bot.http.waiting import waiting_for
from channels.contract import Choice, Decision
from storage import prompts
from storage.columns import new_id

_CHOICES: dict[str, Choice] = {choice: choice for choice in get_args(Choice)}
SETTLE_SECONDS = 2.0
"""How long the redirect after a decision waits for that decision to take effect."""


async def listing(request: Visitor) -> web.Response:
    viewer = replace(request.viewer, scope=await request.sight())
    pending = await request.db.read(waiting_for, request.services.users, viewer)
    return await request.show("prompts", found=pending)


async def decide(request: Visitor) -> web.Response:
    """Put the decision in the inbox. It is checked there, like a click on a button in chat."""
    viewer = request.viewer
    form = request.form
    prompt = await request.db.read(prompts.get, form.get("prompt", ""))
    choice: Choice | None = "answer" if "option" in form else _CHOICES.get(form.get("choice", ""))
    if not (prompt and choice):
        raise Refusal("There is no such prompt.", 404)
    text = form.get("option", form.get("reason", ""))[:2000]
    decision = Decision(viewer.place, "", new_id(), viewer.person.id, prompt.id, choice, text)
    await request.services.web_channel.decide(decision)
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            while await request.db.read(prompts.get, prompt.id) == prompt:
                await asyncio.sleep(0.05)
    return request.go_to("prompts")
