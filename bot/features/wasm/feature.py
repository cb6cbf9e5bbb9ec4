"""Offers what others have written: remote agents, and WebAssembly modules as tools and agents."""

import asyncio
from pathlib import Path

from agent.builtin_tools.external_agents import ExternalAgent, external_agent_tools
from agent.files.file_reader import FileReader
from bot.config import extras
from bot.config.base import Config, StartError
from bot.feature_api.suppliers import Offer
from bot.features.wasm.manifests import WasmModule, find_modules
from bot.features.wasm.module_compiler import WasmCompiler, log_skipped
from bot.features.wasm.settings import WasmSettings
from bot.features.wasm.tools import (
    MAX_CONCURRENT_RUNS,
    TOOL_PREFIX,
    ConfiguredWasmModule,
    WasmEnvironment,
    WasmToolSource,
)
from storage.engine.database import Database


class OtherAgents:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._compiler = WasmCompiler(group)
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_RUNS)

    def check(self, config: Config) -> None:
        check_remote_agents(config)
        check_modules(config)

    def offer(self, config: Config, db: Database, reader: FileReader) -> Offer:
        modules = self._modules(config, config.settings.wasm) if config.settings.wasm else []
        peers: dict[str, ExternalAgent] = {
            each.module.name: each for each in modules if each.module.manifest.kind == "agent"
        }
        for name, settings in config.settings.remote_agents.items():
            from bot.features.remote_agents.remote_agent import RemoteAgent

            peers[name] = RemoteAgent(name, settings, config.redactor, reader)
        tools = [each for each in modules if each.module.manifest.kind == "tool"]
        return Offer(external_agent_tools(peers) if peers else (), [WasmToolSource(tools)] if tools else ())

    async def close(self) -> None:
        await self._compiler.close()

    def _modules(self, config: Config, settings: WasmSettings) -> list[ConfiguredWasmModule]:
        found, skipped = modules_of(config, settings)
        for name, cause in skipped.items():
            log_skipped(name, cause)
        runtime = WasmEnvironment(
            compiler=self._compiler,
            slots=self._slots,
            cache=cache_of(config),
            web=config.settings.web,
            resolve_path=config.resolve_path,
        )
        self._compiler.start_all(found.values(), runtime.cache)
        return [ConfiguredWasmModule(module, settings.for_module(name), runtime) for name, module in found.items()]


def check_remote_agents(config: Config) -> None:
    if config.settings.remote_agents:
        extras.require("a2a", "a2a", "remote_agents")


def check_modules(config: Config) -> None:
    if config.settings.wasm:
        extras.require("wasm", "wasmtime", "wasm")
    if config.settings.wasm and TOOL_PREFIX in getattr(config.settings, "mcp", ()):
        raise StartError(f"mcp.{TOOL_PREFIX}: its tools would have the names of the modules' tools; rename it")


def modules_of(config: Config, settings: WasmSettings) -> tuple[dict[str, WasmModule], dict[str, str]]:
    """With why each of the others is skipped."""
    found, skipped = find_modules(config.resolve_path(settings.path))
    for name in settings.modules.keys() - found.keys() - skipped.keys():
        skipped[name] = f"wasm.modules.{name} names it, but wasm.path has no such folder"
    for name in found.keys() & config.settings.remote_agents.keys():
        if found[name].manifest.kind == "agent":
            skipped[found.pop(name).name] = "a remote agent has the same name"
    return found, skipped


def cache_of(config: Config) -> Path:
    """It holds native code. `bot/config/folder_guard.py` keeps every tool out of it."""
    return config.resolve_path(config.settings.data_dir) / "cache" / "wasm"
