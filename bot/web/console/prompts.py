"""The console's page of the approvals and questions that wait for the person."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from aiohttp import web

from bot.web.console.pages import PageError, PageRequest
from bot.web.pending_prompts import pending_prompts_for
from channels.base import Decision, PromptChoice
from storage.queries import prompts
from storage.schema.columns import new_id

_CHOICES: dict[str, PromptChoice] = {choice: choice for choice in get_args(PromptChoice)}
SETTLE_SECONDS = 2.0
"""How long the redirect after a decision waits for that decision to take effect."""


async def prompts_page(request: PageRequest) -> web.Response:
    principal = replace(request.principal, scope=await request.access_scope())
    pending = await request.db.read(pending_prompts_for, request.services.directory, principal)
    return await request.render("prompts", pending_prompts=pending)


async def decide_prompt(request: PageRequest) -> web.Response:
    """Put the decision in the inbox. It is checked there, like a click on a button in chat."""
    principal = request.principal
    form = request.form
    prompt = await request.db.read(prompts.get, form.get("prompt", ""))
    choice: PromptChoice | None = "answer" if "option" in form else _CHOICES.get(form.get("choice", ""))
    if not (prompt and choice):
        raise PageError("There is no such prompt.", 404)
    text = form.get("option", form.get("reason", ""))[:2000]
    decision = Decision(principal.place, "", new_id(), principal.person.id, prompt.id, choice, text)
    await request.services.web_channel.submit_decision(decision)
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            while await request.db.read(prompts.get, prompt.id) == prompt:
                await asyncio.sleep(0.05)
    return request.redirect("prompts")
