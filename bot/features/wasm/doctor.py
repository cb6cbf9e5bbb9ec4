"""Checks the remote agents' cards, and that each WebAssembly module compiles."""

import tempfile
from pathlib import Path

from agent.util.formatting import one_line
from bot.config.base import Config
from bot.features.wasm import feature
from bot.features.wasm.manifests import InvalidModuleError
from bot.features.wasm.module_compiler import compile_module
from bot.features.wasm.settings import ModuleSettings, WasmSettings
from bot.runtime.findings import Check, fault, ok, warning


def checks(config: Config) -> dict[str, Check]:
    settings = config.settings
    remote = {f"remote_agents.{name}": _remote_agent(config, name) for name in settings.remote_agents}
    return remote | ({"wasm": _modules(config, settings.wasm)} if settings.wasm else {})


async def _remote_agent(config: Config, name: str) -> Check:
    feature.check_remote_agents(config)
    from bot.features.remote_agents.a2a_connection import RemoteAgentError
    from bot.features.remote_agents.remote_agent import fetch_usable_card

    try:
        card = await fetch_usable_card(config.settings.remote_agents[name])
    except RemoteAgentError as error:
        yield fault(str(error), "Check its url, origin and headers.")
    else:
        yield ok(f"its card is read, and no message was sent; skills: {len(card.skills)}")


async def _modules(config: Config, settings: WasmSettings) -> Check:
    feature.check_modules(config)
    if not (root := config.resolve_path(settings.path)).is_dir():
        return  # The check of the config says so.
    (found, skipped), cache = feature.modules_of(config, settings), feature.cache_of(config)
    if not (found or skipped):
        yield warning(f"{root} holds no module", "Give each a folder there, with module.wasm and manifest.toml.")
    for name, cause in skipped.items():
        yield fault(f"{one_line(name, 100)} is skipped: {cause}")
    with tempfile.TemporaryDirectory(prefix="threadhand-") as scratch:
        for name, module in found.items():
            try:
                await compile_module(module, cache if cache.is_dir() else Path(scratch))
            except InvalidModuleError as error:
                yield fault(f"{name} is skipped: {error}")
            else:
                yield ok(
                    f"the {module.manifest.kind} {name} compiles; it is granted {_grants(settings.for_module(name))}"
                )


def _grants(settings: ModuleSettings) -> str:
    grants = [f"reading {each}" for each in settings.read.values()]
    grants += [f"writing {each}" for each in settings.write.values()]
    return ", ".join([*grants, *(f"fetching from {each}" for each in settings.domains)]) or "no files and no network"
