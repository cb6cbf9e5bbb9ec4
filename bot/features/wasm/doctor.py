"""The check for `threadhand doctor`: whether each WebAssembly module is valid and compiles."""

from agent.util.formatting import one_line
from bot.feature_api.feature import DoctorContext
from bot.features.wasm.discovery import cache_folder, check_requirements, find_usable_modules
from bot.features.wasm.manifests import InvalidModuleError
from bot.features.wasm.module_compiler import compile_module
from bot.features.wasm.settings import ModuleSettings, WasmSettings
from bot.runtime.findings import Check, fault, ok, warning


async def check_modules(context: DoctorContext, settings: WasmSettings) -> Check:
    """Compile each module, and report what it is granted. The bot's cache is used only if it exists already."""
    config = context.config
    check_requirements(config)
    root = config.resolve_path(settings.path)
    if not root.is_dir():
        return  # The check of the config reports this.
    found, skipped = find_usable_modules(config, settings)
    if not (found or skipped):
        yield warning(f"{root} holds no module", "Give each a folder there, with module.wasm and manifest.toml.")
    for name, cause in skipped.items():
        yield fault(f"{one_line(name, 100)} is skipped: {cause}")
    cache = cache_folder(config) if cache_folder(config).is_dir() else context.scratch / "wasm"
    for name, module in found.items():
        try:
            await compile_module(module, cache)
        except InvalidModuleError as error:
            yield fault(f"{name} is skipped: {error}")
        else:
            grants = _describe_grants(settings.for_module(name))
            yield ok(f"the {module.manifest.kind} {name} compiles; it is granted {grants}")


def _describe_grants(settings: ModuleSettings) -> str:
    grants = [f"reading {path}" for path in settings.read.values()]
    grants += [f"writing {path}" for path in settings.write.values()]
    grants += [f"fetching from {domain}" for domain in settings.domains]
    return ", ".join(grants) or "no files and no network"
