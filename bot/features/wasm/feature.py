"""Registers the WebAssembly modules in `wasm.path` as tools and as agents."""

import asyncio
from collections.abc import Iterator
from functools import partial

from bot.config.base import Config
from bot.config.folder_guard import FolderAccess, FolderUse
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.wasm.discovery import cache_folder, check_requirements, find_usable_modules
from bot.features.wasm.doctor import check_modules
from bot.features.wasm.module_compiler import WasmCompiler, log_skipped
from bot.features.wasm.settings import WasmConfig
from bot.features.wasm.tools import MAX_CONCURRENT_RUNS, ConfiguredWasmModule, WasmEnvironment, WasmToolSource
from bot.runtime.findings import Check


class WasmFeature(Feature[WasmConfig]):
    """WebAssembly modules. The compiler and the limit on concurrent runs outlive a reload."""

    config_model = WasmConfig

    def __init__(self) -> None:
        self._compiler: WasmCompiler | None = None
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_RUNS)

    def folders(self, settings: WasmConfig, config: Config) -> Iterator[FolderUse]:
        wasm = settings.wasm
        if not wasm:
            return
        yield FolderUse(key="wasm.path", path=config.resolve_path(wasm.path), access=FolderAccess.READ, holds_code=True)
        for key, path in wasm.readable_folders.items():
            yield FolderUse(key=key, path=config.resolve_path(path), access=FolderAccess.READ)
        for key, path in wasm.writable_folders.items():
            yield FolderUse(key=key, path=config.resolve_path(path), access=FolderAccess.WRITE)

    async def setup(self, settings: WasmConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        wasm = settings.wasm
        if not wasm:
            return
        check_requirements(core.config)
        found, skipped = find_usable_modules(core.config, wasm)
        for name, cause in skipped.items():
            registry.on_activate(partial(log_skipped, name, cause))

        self._compiler = self._compiler or WasmCompiler(core.task_group)
        environment = WasmEnvironment(
            compiler=self._compiler,
            slots=self._slots,
            cache=cache_folder(core.config),
            web=core.config.settings.web,
            resolve_path=core.config.resolve_path,
        )
        registry.on_activate(partial(self._compiler.start_all, found.values(), environment.cache))

        tool_modules = []
        for name, module in found.items():
            configured = ConfiguredWasmModule(module, wasm.for_module(name), environment)
            if module.manifest.kind == "agent":
                registry.add_external_agent(name, configured, rank=10)
            else:
                tool_modules.append(configured)
        if tool_modules:
            registry.add_tool_source(WasmToolSource(tool_modules))

    async def close(self) -> None:
        if self._compiler:
            await self._compiler.close()

    def doctor_checks(self, settings: WasmConfig, context: DoctorContext) -> dict[str, Check]:
        return {"wasm": check_modules(context, settings.wasm)} if settings.wasm else {}
