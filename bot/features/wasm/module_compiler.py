"""Compiles each module once, in the background, to native code in a cache folder."""

import asyncio
from collections.abc import Collection
from pathlib import Path

import structlog

from agent.util import subprocesses
from agent.util.formatting import one_line
from bot.features.wasm.manifests import InvalidModuleError, WasmModule

log = structlog.get_logger()

COMPILE_SECONDS = 600
_CHILD_MODULE = "bot.features.wasm.wasmtime_child"
"""Named, not imported, so that the bot's own process never loads wasmtime."""


async def compile_module(module: WasmModule, cache: Path) -> Path:
    """Compile the module unless it is cached, and return the file of its native code. Raises `InvalidModuleError`."""
    try:
        name = await subprocesses.run_module(
            _CHILD_MODULE, "compiling it", COMPILE_SECONDS, str(module.file), str(cache)
        )
    except (subprocesses.SubprocessError, OSError) as error:
        raise InvalidModuleError(one_line(str(error), 300)) from None
    return cache / name.decode()


def log_skipped(name: str, cause: str) -> None:
    log.warning("a module is skipped", module=name, cause=cause)


class WasmCompiler:
    """Compiles modules one at a time, and remembers the results. It outlives a reload of the config."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._compiling = asyncio.Lock()  # One compile uses every core.
        self._builds: dict[tuple[Path, object], asyncio.Task[Path | InvalidModuleError]] = {}

    def start_all(self, modules: Collection[WasmModule], cache: Path) -> None:
        """Start compiling the modules that are new or changed. Modules that failed get another try."""
        for module in modules:
            if self.has_failed(module) or _key(module) not in self._builds:
                self._start(module, cache)

    def has_failed(self, module: WasmModule) -> bool:
        build = self._builds.get(_key(module))
        if not build or not build.done():
            return False
        return build.cancelled() or isinstance(build.result(), InvalidModuleError)

    async def native_code(self, module: WasmModule, cache: Path) -> Path:
        """Wait until the module is compiled, and return the file of its native code. Raises `InvalidModuleError`."""
        build = self._builds[_key(module)]
        if build.done() and isinstance(path := build.result(), Path) and not path.exists():
            build = self._start(module, cache)  # Someone has cleared the cache.
        built = await asyncio.shield(build)
        if isinstance(built, InvalidModuleError):
            raise InvalidModuleError(*built.args)
        return built

    async def close(self) -> None:
        for build in self._builds.values():
            build.cancel()
        await asyncio.gather(*self._builds.values(), return_exceptions=True)

    def _start(self, module: WasmModule, cache: Path) -> asyncio.Task[Path | InvalidModuleError]:
        build = self._builds[_key(module)] = self._group.create_task(self._build(module, cache))
        return build

    async def _build(self, module: WasmModule, cache: Path) -> Path | InvalidModuleError:
        try:
            async with self._compiling:
                return await compile_module(module, cache)
        except InvalidModuleError as error:
            log_skipped(module.name, str(error))
            return error


def _key(module: WasmModule) -> tuple[Path, object]:
    return module.file, module.version
