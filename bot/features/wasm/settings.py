"""The settings of WebAssembly modules, `[wasm]`: where they are, their limits, and what each is granted."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from agent.net.settings import Domain
from agent.profiles.settings import ShortName
from agent.util.durations import Seconds
from bot.config.declarations import FeatureConfig


class ModuleLimits(BaseModel, extra="forbid", frozen=True):
    """The limits on one run of a module."""

    fuel: int = Field(default=10**10, ge=1, lt=2**63)
    max_megabytes: int = Field(default=256, ge=1, le=4096)
    max_disk_megabytes: int = Field(default=4096, ge=1)
    timeout: Annotated[Seconds, Field(le=86400)] = 60
    model_calls: int = Field(default=4, ge=0, le=100)


class ModuleSettings(ModuleLimits, extra="forbid", frozen=True):
    """One module's own limits, and the folders and domains that it may use. It sees each folder as /NAME."""

    read: dict[ShortName, Path] = {}
    write: dict[ShortName, Path] = {}
    domains: tuple[Domain, ...] = ()

    @model_validator(mode="after")
    def _check_folder_names(self) -> Self:
        if twice := self.read.keys() & self.write.keys():
            raise ValueError(f"{min(twice)} is under both read and write; keep one")
        return self


class WasmSettings(ModuleLimits, extra="forbid", frozen=True):
    """The folder of the modules, the default limits, and each module's own settings."""

    path: Path = Path("wasm")
    modules: dict[ShortName, ModuleSettings] = {}

    def for_module(self, name: str) -> ModuleSettings:
        """Return a module's settings, with the default limits where it has none of its own."""
        own = self.modules.get(name, ModuleSettings())
        shared = ModuleLimits.model_fields.keys() - own.model_fields_set
        return own.model_copy(update={key: getattr(self, key) for key in shared})

    @property
    def readable_folders(self) -> dict[str, Path]:
        """The folders that modules may read, by their keys in the config."""
        modules = self.modules.items()
        return {
            f"wasm.modules.{name}.read.{key}": path for name, module in modules for key, path in module.read.items()
        }

    @property
    def writable_folders(self) -> dict[str, Path]:
        """The folders that modules may write to, by their keys in the config."""
        modules = self.modules.items()
        return {
            f"wasm.modules.{name}.write.{key}": path for name, module in modules for key, path in module.write.items()
        }


class WasmConfig(FeatureConfig, frozen=True):
    """The feature's part of threadhand.toml. Without `[wasm]`, no module is loaded."""

    wasm: WasmSettings | None = None
