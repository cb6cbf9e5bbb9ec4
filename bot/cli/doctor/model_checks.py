"""The doctor's checks of the models.

Each model is looked up in its server's list. A chat model is also asked for one word, since only a call proves the key.
"""

import asyncio
import time
from contextlib import AsyncExitStack

from agent.builtin_tools.clock import current_time
from agent.llm.base import HistoryEntry, ModelError, ModelRequest, NullSink, UsageTracker
from agent.llm.provider_model import ProviderModel
from agent.llm.registry import DEMO, ModelRegistry
from agent.llm.upstreams.upstream import Upstream
from agent.util.formatting import one_line
from bot.config.base import Config
from bot.runtime.findings import Check, DoctorFinding, fault, ok, warning
from bot.runtime.model_selection import DISCOVERED_UPSTREAM, choose_models
from storage.records import BillingScope, Message, MessageRole

ANSWER_SECONDS = 60
MIN_WINDOW = 16_000
"""The smallest context window that gets no warning. The instructions and the default tools take about 4,000 tokens."""


async def check_models(config: Config) -> Check:
    """Yield one finding for each model that the config uses."""
    settings = config.settings
    selection = await choose_models(config, None)
    if selection.agents["default"].model == DEMO:
        yield _explain_demo(config)
    chat_models = [name for agent in selection.agents.values() for name in (agent.model, *agent.fallbacks)]
    chat_models += settings.other_models
    feature_references = [reference for declared in settings.declarations for reference in declared.references]
    feature_models = [reference.name for reference in feature_references if reference.kind == "model"]
    async with AsyncExitStack() as stack:
        registry = ModelRegistry({name: Upstream(name, section) for name, section in selection.upstreams.items()})
        for upstream in registry.upstreams.values():
            stack.push_async_callback(upstream.close)
        await asyncio.gather(*(upstream.refresh() for upstream in registry.upstreams.values()))
        names = [name for name in (*chat_models, settings.voice.model, *feature_models) if name and name != DEMO]
        is_chat_model = {registry.full_name(name): name in chat_models for name in names}
        checks = (_check_model(registry, name, call=call) for name, call in is_chat_model.items())
        for finding in await asyncio.gather(*checks):
            yield finding


def _explain_demo(config: Config) -> DoctorFinding:
    in_config = bool(config.settings.agents["default"].model)
    wanted = config.env.get("THREADHAND_MODEL", "").strip()
    if wanted not in ("", DEMO) and not in_config:
        return fault(f"no local server has the model {wanted!r}", "Mend THREADHAND_MODEL, or set OPENAI_BASE_URL.")
    # The variable is ignored once the config names a model.
    key = "agents.default.model" if in_config else "THREADHAND_MODEL"
    return warning("the scripted demo answers", f"Set {key} to a real model, as docs/models.md says.")


async def _check_model(registry: ModelRegistry, full_name: str, *, call: bool) -> DoctorFinding:
    model = registry.provider_model(full_name)
    upstream = model.upstream
    name = full_name.removeprefix(f"{DISCOVERED_UPSTREAM}/")
    if not upstream.reachable:
        advice = f"Start the server, or mend {_setting_name(upstream, 'base_url', 'OPENAI_BASE_URL')}."
        return fault(f"{name}: {upstream.settings.base_url} can't be reached", advice)
    missing = upstream.missing_model_message(model.label)
    if missing and model.label not in upstream.settings.models:
        if upstream.name == DISCOVERED_UPSTREAM:
            return fault(missing, "Mend THREADHAND_MODEL.")
        section = f'upstreams.{upstream.name}.models."{model.label}"'
        return fault(missing, f"Mend the name. If the server has it unlisted, add [{section}].")
    if not call:
        return ok(f"{name}: its server is there; it was not called")
    return await _call_model(model, name)


async def _call_model(model: ProviderModel, name: str) -> DoctorFinding:
    question = Message(1, MessageRole.REQUEST, None, "Answer with the one word: ready", time.time())
    request = ModelRequest(
        "This is a test of the connection.",
        [HistoryEntry(question)],
        [current_time],  # Every turn offers tools, and some models accept none.
        UsageTracker(BillingScope("", "", "doctor")),
    )
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await model.answer(request, NullSink())
    except TimeoutError:
        return warning(f"{name} did not answer within {ANSWER_SECONDS} s", "If it was being loaded, try again.")
    except ModelError as error:
        if not model.upstream.key_accepted:
            setting = _setting_name(model.upstream, "api_key", "OPENAI_API_KEY")
            return fault(f"{name}: the key is refused", f"Mend {setting}.")
        cause = one_line(error.detail, 300)
        return fault(f"{name}: {error}", cause and f"The cause: {cause}")
    if model.window and model.window < MIN_WINDOW:
        return warning(
            f"{name} has a window of only {model.window:,} tokens, so tools are left out and threads are cut short",
            "Give it 32,000 tokens or more: OLLAMA_CONTEXT_LENGTH on Ollama, -c on llama.cpp, or Context Length "
            "in LM Studio. Raise its context_tokens too, if the config sets that.",
        )
    return ok(f"{name} answers")


def _setting_name(upstream: Upstream, key: str, variable: str) -> str:
    """Return where the operator set something: a key of the config, or a variable for a discovered upstream."""
    return variable if upstream.name == DISCOVERED_UPSTREAM else f"upstreams.{upstream.name}.{key}"
