"""Compiles each module once, in the background, to native code in a cache folder."""

import asyncio
from collections.abc import Collection
from pathlib import Path

import structlog

from agent import children
from agent.wasm.manifests import Module, Unfit
from agent.wording import one_line

log = structlog.get_logger()

SECONDS = 600
CHILD_MODULE = "agent.wasm.machine"
"""Named, not imported, so that the bot's own process never loads wasmtime."""


async def compiled(module: Module, cache: Path) -> Path:
    """Compile the module unless it is cached, and return the file of its native code. Raises `InvalidModuleError`."""
    try:
        name = await children.run(CHILD_MODULE, "compiling it", SECONDS, str(module.file), str(cache))
    except (children.GaveUp, OSError) as error:
        raise Unfit(one_line(str(error), 300)) from None
    return cache / name.decode()


def log_skipped(name: str, cause: str) -> None:
    log.warning("a module is skipped", module=name, cause=cause)


class Compiler:
    """Compiles modules one at a time, and remembers the results. It outlives a reload of the config."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._compiling = asyncio.Lock()  # One compile uses every core.
        self._builds: dict[tuple[Path, object], asyncio.Task[Path | Unfit]] = {}

    def begin(self, modules: Collection[Module], cache: Path) -> None:
        """Start compiling the modules that are new or changed. Modules that failed get another try."""
        for module in modules:
            if self.failed(module) or _key(module) not in self._builds:
                self._start(module, cache)

    def failed(self, module: Module) -> bool:
        build = self._builds.get(_key(module))
        if not build or not build.done():
            return False
        return build.cancelled() or isinstance(build.result(), Unfit)

    async def code(self, module: Module, cache: Path) -> Path:
        """Wait until the module is compiled, and return the file of its native code. Raises `InvalidModuleError`."""
        build = self._builds[_key(module)]
        if build.done() and isinstance(path := build.result(), Path) and not path.exists():
            build = self._start(module, cache)  # Someone has cleared the cache.
        built = await asyncio.shield(build)
        if isinstance(built, Unfit):
            raise Unfit(*built.args)
        return built

    async def close(self) -> None:
        for build in self._builds.values():
            build.cancel()
        await asyncio.gather(*self._builds.values(), return_exceptions=True)

    def _start(self, module: Module, cache: Path) -> asyncio.Task[Path | Unfit]:
        build = self._builds[_key(module)] = self._group.create_task(self._build(module, cache))
        return build

    async def _build(self, module: Module, cache: Path) -> Path | Unfit:
        try:
            async with self._compiling:
                return await compiled(module, cache)
        except Unfit as error:
            log_skipped(module.name, str(error))
            return error


def _key(module: Module) -> tuple[Path, object]:
    return module.file, module.version
