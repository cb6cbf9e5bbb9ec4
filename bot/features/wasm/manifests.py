"""Finds the modules in `wasm.path`. Each has its own folder, with a `module.wasm` and a `manifest.toml`."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from agent.files.text_decoder import decode_text
from agent.profiles.settings import ShortName
from agent.tools.declared_parameters import DeclaredParameter
from agent.util.formatting import one_line

MANIFEST_FILE = "manifest.toml"
MAX_MANIFEST_BYTES = 100_000
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,57}")


class InvalidModuleError(Exception):
    """The module can't be used. The message says why."""


class WasmManifest(BaseModel, extra="forbid", frozen=True):
    """A module's description of itself. What the module may do is set in the bot's config, never here."""

    description: str = Field(pattern=r"\S", max_length=2000)
    kind: Literal["tool", "agent"] = "tool"
    parameters: dict[ShortName, DeclaredParameter] = {}

    @model_validator(mode="after")
    def _check_agent_has_no_parameters(self) -> Self:
        if self.kind == "agent" and self.parameters:
            raise ValueError("an agent takes a message, and has no parameters; remove them")
        return self


@dataclass(frozen=True)
class WasmModule:
    """A module that was found on disk, with a valid manifest."""

    name: str
    manifest: WasmManifest
    file: Path
    version: tuple[int, int]
    """The file's change time and size, which change when the file does."""


def find_modules(root: Path) -> tuple[dict[str, WasmModule], dict[str, str]]:
    """Return the modules in `root` by name, and the reason for each one that is skipped."""
    found = {}
    skipped = {}
    for path in sorted(root.glob("[!.]*")):
        try:
            if path.is_dir():
                found[path.name] = _read_module(path)
            elif path.suffix == ".wasm":
                raise InvalidModuleError(f"it must be {path.stem}/module.wasm, with a {MANIFEST_FILE} beside it")
        except InvalidModuleError as error:
            skipped[path.name] = str(error)
        except OSError as error:
            skipped[path.name] = f"{Path(error.filename or path).name} can't be read: {error.strerror}"
    return found, skipped


def _read_module(folder: Path) -> WasmModule:
    if not _NAME.fullmatch(folder.name):
        raise InvalidModuleError("a name has up to 58 letters, digits, - and _; rename its folder")
    for name in (MANIFEST_FILE, "module.wasm"):
        if not (folder / name).is_file():
            raise InvalidModuleError(f"its folder has no {name}")
    file = folder / "module.wasm"
    stat = file.stat()
    return WasmModule(folder.name, _read_manifest(folder / MANIFEST_FILE), file, (stat.st_ctime_ns, stat.st_size))


def _read_manifest(file: Path) -> WasmManifest:
    text = decode_text(file.read_bytes()) if file.stat().st_size <= MAX_MANIFEST_BYTES else None
    if text is None:
        raise InvalidModuleError(f"{MANIFEST_FILE} is not a text of up to {MAX_MANIFEST_BYTES:,} bytes")
    try:
        return WasmManifest.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidModuleError(f"{MANIFEST_FILE} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InvalidModuleError(_describe_first_error(error)) from None


def _describe_first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        problem = "unknown key"
        if len(first["loc"]) == 1:
            problem += "; limits and grants belong in the bot's config"
    elif first["type"] == "string_pattern_mismatch":
        problem = "is empty; fill it in" if key == "description" else "a name has only letters, digits, - and _"
    return one_line(": ".join(filter(None, (MANIFEST_FILE, key, problem))), 300)
