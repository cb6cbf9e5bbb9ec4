"""Offers what others have written: remote agents, and WebAssembly modules as tools and agents."""

import asyncio
from pathlib import Path

from agent.files.reading import Reader
from agent.remote.tools import Peer, agent_tools
from agent.wasm.compiling import Compiler, log_skipped
from agent.wasm.manifests import Module, find_modules
from agent.wasm.offering import AT_ONCE, PREFIX, Granted, ModuleTools, Runtime
from agent.wasm.settings import WasmSettings
from bot import extras
from bot.config import Config, StartError
from bot.suppliers import Offer
from storage.database import Database


class OtherAgents:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._compiler = Compiler(group)
        self._slots = asyncio.Semaphore(AT_ONCE)

    def check(self, config: Config) -> None:
        check_remote_agents(config)
        check_modules(config)

    def offer(self, config: Config, db: Database, reader: Reader) -> Offer:
        modules = self._modules(config, config.settings.wasm) if config.settings.wasm else []
        peers: dict[str, Peer] = {each.module.name: each for each in modules if each.module.manifest.kind == "agent"}
        for name, settings in config.settings.remote_agents.items():
            from agent.remote.peer import RemoteAgent

            peers[name] = RemoteAgent(name, settings, config.redactor, reader)
        tools = [each for each in modules if each.module.manifest.kind == "tool"]
        return Offer(agent_tools(peers) if peers else (), [ModuleTools(tools)] if tools else ())

    async def close(self) -> None:
        await self._compiler.close()

    def _modules(self, config: Config, settings: WasmSettings) -> list[Granted]:
        found, skipped = modules_of(config, settings)
        for name, cause in skipped.items():
            log_skipped(name, cause)
        runtime = Runtime(
            compiler=self._compiler,
            slots=self._slots,
            cache=cache_of(config),
            web=config.settings.web,
            resolve_path=config.real,
        )
        self._compiler.begin(found.values(), runtime.cache)
        return [Granted(module, settings.of(name), runtime) for name, module in found.items()]


def check_remote_agents(config: Config) -> None:
    if config.settings.remote_agents:
        extras.require("a2a", "a2a", "remote_agents")


def check_modules(config: Config) -> None:
    if config.settings.wasm:
        extras.require("wasm", "wasmtime", "wasm")
    if config.settings.wasm and PREFIX in config.settings.mcp:
        raise StartError(f"mcp.{PREFIX}: its tools would have the names of the modules' tools; rename it")


def modules_of(config: Config, settings: WasmSettings) -> tuple[dict[str, Module], dict[str, str]]:
    """With why each of the others is skipped."""
    found, skipped = find_modules(config.real(settings.path))
    for name in settings.modules.keys() - found.keys() - skipped.keys():
        skipped[name] = f"wasm.modules.{name} names it, but wasm.path has no such folder"
    for name in found.keys() & config.settings.remote_agents.keys():
        if found[name].manifest.kind == "agent":
            skipped[found.pop(name).name] = "a remote agent has the same name"
    return found, skipped


def cache_of(config: Config) -> Path:
    """It holds native code. `bot/folders.py` keeps every tool out of it."""
    return config.real(config.settings.data_dir) / "cache" / "wasm"
