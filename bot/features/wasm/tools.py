"""Offers WebAssembly modules to the model, as tools and as agents."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.net.settings import WebSettings
from agent.tools.base import Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.declared_parameters import arguments_schema, resolve_arguments
from bot.features.wasm import execution, module_compiler
from bot.features.wasm.host_functions import WasmHostFunctions
from bot.features.wasm.manifests import InvalidModuleError, WasmModule
from bot.features.wasm.module_compiler import WasmCompiler
from bot.features.wasm.settings import ModuleSettings

TOOL_PREFIX = "wasm"
MAX_CONCURRENT_RUNS = 4


@dataclass(frozen=True, kw_only=True)
class WasmEnvironment:
    """The services and limits that all modules share."""

    compiler: WasmCompiler
    slots: asyncio.Semaphore
    cache: Path
    web: WebSettings
    resolve_path: Callable[[Path], Path]
    """Makes a path from the config absolute, and resolves its links."""


@dataclass(frozen=True)
class ConfiguredWasmModule:
    """A module together with its limits and grants from the config. It is an `ExternalAgent`, and can be a tool."""

    module: WasmModule
    settings: ModuleSettings
    environment: WasmEnvironment

    @property
    def is_usable(self) -> bool:
        """False once compiling has failed.

        A module that is still being compiled counts as usable, so that only its own calls wait for the compiler.
        """
        return not self.environment.compiler.has_failed(self.module)

    @property
    def timeout_seconds(self) -> float:
        return self.settings.timeout + module_compiler.COMPILE_SECONDS

    @property
    def approval_basis(self) -> str:
        """A hash of the manifest and the grants. If either changes, an open prompt is asked again."""
        values = (self.module.manifest.model_dump(), self.settings.model_dump())
        return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()

    async def describe(self) -> str:
        return f"{self.module.manifest.description} (It remembers no earlier message.)"

    async def invoke(self, message: str, conversation: str, caller: Caller) -> str:
        environment = self.environment
        settings = self.settings
        try:
            code = await environment.compiler.native_code(self.module, environment.cache)
        except InvalidModuleError as error:
            raise ToolError(f"The module can't be run: {error}.") from None
        granted = (settings.read | settings.write).items()
        folders = [(str(environment.resolve_path(path)), f"/{name}", name in settings.write) for name, path in granted]
        async with environment.slots:
            host = WasmHostFunctions(settings=settings, web=environment.web, caller=caller)
            return await execution.run_module(code, message, folders, host)

    def tool(self) -> Tool:
        manifest = self.module.manifest

        async def run(arguments: dict[str, Any], caller: Caller) -> str:
            values = resolve_arguments(arguments, manifest.parameters)
            return await self.invoke(json.dumps(values, ensure_ascii=False), "", caller)

        def preview(arguments: dict[str, Any], context: TransactionContext) -> CallPreview:
            return CallPreview("", basis=self.approval_basis)

        return Tool(
            name=f"{TOOL_PREFIX}__{self.module.name}",
            description=manifest.description,
            parameters=arguments_schema(manifest.parameters),
            read_only=not self.settings.write,
            run=run,
            timeout=self.timeout_seconds,
            preview=preview,
        )


class WasmToolSource:
    """The modules' tools, as a `ToolSource`, since a tool is withdrawn if its module turns out not to compile."""

    connecting = False
    unavailable_tool_patterns = ()

    def __init__(self, modules: Sequence[ConfiguredWasmModule]) -> None:
        self._tools = [(module, module.tool()) for module in modules]

    @property
    def tools(self) -> list[Tool]:
        return [tool for module, tool in self._tools if module.is_usable]

    async def wait_until_connected(self) -> None:
        """Return at once, since a call waits for its own module to compile."""
