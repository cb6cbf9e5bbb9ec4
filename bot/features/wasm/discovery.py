"""Decides which modules a config can use, for the bot's start and for `threadhand doctor` alike."""

from pathlib import Path

from bot.config import extras
from bot.config.base import Config, StartError
from bot.features.wasm.manifests import WasmModule, find_modules
from bot.features.wasm.settings import WasmSettings
from bot.features.wasm.tools import TOOL_PREFIX


def check_requirements(config: Config) -> None:
    """Raise `StartError` if wasmtime is not installed, or if another source of tools uses the modules' prefix."""
    extras.require("wasm", "wasmtime", "wasm")
    for declared in config.settings.declarations:
        if f"{TOOL_PREFIX}__*" in declared.tool_groups.get(TOOL_PREFIX, ()):
            raise StartError(f"mcp.{TOOL_PREFIX}: its tools would have the names of the modules' tools; rename it")


def find_usable_modules(config: Config, settings: WasmSettings) -> tuple[dict[str, WasmModule], dict[str, str]]:
    """Return the modules by name, and the reason for each one that is skipped."""
    found, skipped = find_modules(config.resolve_path(settings.path))
    for name in settings.modules.keys() - found.keys() - skipped.keys():
        skipped[name] = f"wasm.modules.{name} names it, but wasm.path has no such folder"
    taken = {name for declared in config.settings.declarations for name in declared.external_agent_names}
    for name in found.keys() & taken:
        if found[name].manifest.kind == "agent":
            del found[name]
            skipped[name] = "a remote agent has the same name"
    return found, skipped


def cache_folder(config: Config) -> Path:
    """Return the folder for compiled modules. It holds native code, so the folder guard keeps every tool out of it."""
    return config.resolve_path(config.settings.data_dir) / "cache" / "wasm"
