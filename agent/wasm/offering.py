"""Offers WebAssembly modules to the model, as tools and as agents."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.declared.parameters import schema_of, values_of
from agent.tools.contract import Caller, Desk, Preview, Tool, ToolError
from agent.wasm import compiling, running
from agent.wasm.compiling import Compiler
from agent.wasm.hosting import Host
from agent.wasm.manifests import Module, Unfit
from agent.wasm.settings import ModuleSettings
from agent.web.settings import WebSettings

PREFIX = "wasm"
AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The services and limits that all modules share."""

    compiler: Compiler
    slots: asyncio.Semaphore
    cache: Path
    web: WebSettings
    resolve_path: Callable[[Path], Path]
    """Makes a path from the config absolute, and resolves its links."""


@dataclass(frozen=True)
class Granted:
    """A module together with its limits and grants from the config. It is an `ExternalAgent`, and can be a tool."""

    module: Module
    settings: ModuleSettings
    environment: Runtime

    @property
    def is_usable(self) -> bool:
        """False once compiling has failed.

        A module that is still being compiled is usable: its own calls wait for the compiler, so that no other turn has
        to.
        """
        return not self.environment.compiler.failed(self.module)

    @property
    def timeout_seconds(self) -> float:
        return self.settings.timeout + compiling.SECONDS

    @property
    def approval_basis(self) -> str:
        return hashlib.sha256(repr((self.module.manifest, self.settings)).encode()).hexdigest()

    async def describe(self) -> str:
        return f"{self.module.manifest.description} (It remembers no earlier message.)"

    async def invoke(self, message: str, conversation: str, caller: Caller) -> str:
        environment = self.environment
        settings = self.settings
        try:
            code = await environment.compiler.code(self.module, environment.cache)
        except Unfit as error:
            raise ToolError(f"The module can't be run: {error}.") from None
        granted = (settings.read | settings.write).items()
        folders = [(str(environment.resolve_path(path)), f"/{name}", name in settings.write) for name, path in granted]
        async with environment.slots:
            host = Host(settings=settings, web=environment.web, caller=caller)
            return await running.run(code, message, folders, host)

    def tool(self) -> Tool:
        manifest = self.module.manifest

        async def run(arguments: dict[str, Any], caller: Caller) -> str:
            values = values_of(arguments, manifest.parameters)
            return await self.invoke(json.dumps(values, ensure_ascii=False), "", caller)

        def preview(arguments: dict[str, Any], desk: Desk) -> Preview:
            return Preview("", basis=self.approval_basis)

        return Tool(
            name=f"{PREFIX}__{self.module.name}",
            description=manifest.description,
            parameters=schema_of(manifest.parameters),
            read_only=not self.settings.write,
            run=run,
            timeout=self.timeout_seconds,
            preview=preview,
        )


class ModuleTools:
    """The modules' tools, as a `ToolSource`, since a tool is withdrawn if its module turns out not to compile."""

    connecting = False
    away = ()

    def __init__(self, modules: Sequence[Granted]) -> None:
        self._tools = [(module, module.tool()) for module in modules]

    @property
    def tools(self) -> list[Tool]:
        return [tool for module, tool in self._tools if module.is_usable]

    async def settled(self) -> None:
        pass
