"""Looks each model up in its server's list, and asks it for one word, since only a call proves the key."""

import asyncio
import time
from contextlib import AsyncExitStack

from agent.models.contract import Entry, ModelError, Request, Tab, Unshown
from agent.models.registry import DEMO, Registry
from agent.models.upstream import Upstream
from agent.tools.clock import current_time
from agent.wording import one_line
from bot.config import Config
from bot.doctor.findings import Check, Finding, fault, ok, warning
from bot.models import FOUND, choose_models
from storage.records import Message, Payer, Role

ANSWER_SECONDS = 60
LEAST_WINDOW = 16_000
"""Instructions and the default tools alone take about 4,000 tokens."""


async def check(config: Config) -> Check:
    settings, chosen = config.settings, await choose_models(config, None)
    if chosen.agents["default"].model == DEMO:
        wanted = config.env.get("THREADHAND_MODEL", "").strip()
        if wanted not in ("", DEMO) and not settings.agents["default"].model:
            yield fault(f"no local server has the model {wanted!r}", "Mend THREADHAND_MODEL, or set OPENAI_BASE_URL.")
        else:
            # The variable has no say once the config names a model.
            key = "agents.default.model" if settings.agents["default"].model else "THREADHAND_MODEL"
            yield warning("the scripted demo answers", f"Set {key} to a real model, as docs/models.md says.")
    talking = [name for each in chosen.agents.values() for name in (each.model, *each.fallbacks)]
    talking += settings.other_models
    others = [settings.voice.model, *(each.embedding_model for each in settings.knowledge.values())]
    async with AsyncExitStack() as stack:
        registry = Registry({name: Upstream(name, each) for name, each in chosen.upstreams.items()})
        for upstream in registry.upstreams.values():
            stack.push_async_callback(upstream.close)
        await asyncio.gather(*(each.refresh() for each in registry.upstreams.values()))
        talks = {registry.full_name(name): name in talking for name in (*talking, *others) if name and name != DEMO}
        for finding in await asyncio.gather(*(_try(registry, name, talks=talks[name]) for name in talks)):
            yield finding


async def _try(registry: Registry, name: str, *, talks: bool) -> Finding:
    model = registry.served(name)
    upstream, name = model.upstream, name.removeprefix(f"{FOUND}/")
    key, found = f"upstreams.{upstream.name}", upstream.name == FOUND
    if not upstream.reachable:
        mend = f"Start the server, or mend {'OPENAI_BASE_URL' if found else f'{key}.base_url'}."
        return fault(f"{name}: {upstream.settings.base_url} can't be reached", mend)
    if (lacks := upstream.lacks(model.label)) and model.label not in upstream.settings.models:
        unlisted = f'Mend the name. If the server has it unlisted, add [{key}.models."{model.label}"].'
        return fault(lacks, "Mend THREADHAND_MODEL." if found else unlisted)
    if not talks:
        return ok(f"{name}: its server is there; it was not called")
    asking = Message(1, Role.REQUEST, None, "Answer with the one word: ready", time.time())
    # With a tool, because every turn has some, and some models take none.
    request = Request(
        "This is a test of the connection.", [Entry(asking)], [current_time], Tab(Payer("", "", "doctor"))
    )
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await model.answer(request, Unshown())
    except TimeoutError:
        return warning(f"{name} did not answer within {ANSWER_SECONDS} s", "If it was being loaded, try again.")
    except ModelError as error:
        if not upstream.key_taken:
            return fault(f"{name}: the key is refused", f"Mend {'OPENAI_API_KEY' if found else f'{key}.api_key'}.")
        cause = one_line(error.detail, 300)
        return fault(f"{name}: {error}", cause and f"The cause: {cause}")
    if model.window and model.window < LEAST_WINDOW:
        return warning(
            f"{name} has a window of only {model.window:,} tokens, so tools are left out and threads are cut short",
            "Give it 32,000 tokens or more: OLLAMA_CONTEXT_LENGTH on Ollama, -c on llama.cpp, or Context Length "
            "in LM Studio. Raise its context_tokens too, if the config sets that.",
        )
    return ok(f"{name} answers")
