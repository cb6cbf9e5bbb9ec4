"""Converts each server of an imported JSON file to an `[mcp.NAME]` table, with a note on what was done with it."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path

from pydantic import HttpUrl, TypeAdapter, ValidationError

from agent.util.secret_detection import is_secret_name
from bot.config.file_editor import FileContentError
from bot.features.mcp.importer.variable_rewriter import VARIABLE_PREFIX, VARIABLE_REFERENCE, VariableRewriter
from bot.features.mcp.settings import ServerName

ServerTable = dict[str, str | list[str] | dict[str, str]]
_NAME_VALIDATOR: TypeAdapter[str] = TypeAdapter(ServerName)
_MAX_NAME_CHARS = 30
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_COMMON_KEYS = ("type", "transport", "disabled", "enabled")


@dataclass
class McpImportPlan:
    """What an import will write: the new tables, the secrets taken out of them, and notes for the operator."""

    tables: dict[str, ServerTable] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def unset_variables(self, known: Collection[str]) -> list[str]:
        """Return the variables that the new tables need, and that are neither in `known` nor among the new secrets."""
        needed = {found[1] for found in VARIABLE_REFERENCE.finditer(json.dumps(self.tables)) if found[2] is None}
        return sorted(needed - {*known, *self.secrets})


def plan_import(
    servers: Mapping[str, object],
    folder: Path,
    present: Collection[str],
    known: Mapping[str, str],
    prefix: str = VARIABLE_PREFIX,
) -> McpImportPlan:
    """Plan the import of `servers`.

    `present` holds the names of the servers that the config already has, and `known` the variables that are set.
    """
    result = McpImportPlan()
    for original_name, name in _valid_names(servers).items():
        label = name if name == original_name else json.dumps(original_name)
        rewriter = VariableRewriter(server=name, folder=folder, known={**known, **result.secrets}, prefix=prefix)
        try:
            if name in present:
                raise FileContentError(f"[mcp.{name}] is already there")
            result.tables[name], ignored = _convert_server(servers[original_name], rewriter)
        except FileContentError as reason:
            result.notes.append(f"Skipped {label}: {reason}.")
            continue
        result.secrets |= rewriter.secrets
        if name == original_name:
            result.notes.append(f"Added {label}.")
        else:
            rule = f"a name has up to {_MAX_NAME_CHARS} letters, digits, - and single _"
            result.notes.append(f"Added {label} as {name}: {rule}.")
        if ignored:
            result.notes.append(f"  Ignored its keys: {', '.join(map(json.dumps, ignored))}.")
    return result


def _valid_names(originals: Collection[str]) -> dict[str, str]:
    """Map each server's name to one that the config accepts.

    The result depends on the file alone, so that importing the same file again adds nothing.
    """
    names = {name: name for name in originals if _is_valid_name(name)}
    for name in originals:
        if name not in names:
            names[name] = _unused_name(name, taken=names.values())
    return {name: names[name] for name in originals}


def _unused_name(original: str, taken: Collection[str]) -> str:
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", original) if not unicodedata.combining(char))
    base = re.sub(r"_+", "_", re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented)).strip("_-") or "server"
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    candidates = (base[: _MAX_NAME_CHARS - len(suffix)].rstrip("_-") + suffix for suffix in suffixes)
    return next(name for name in candidates if name not in taken)


def _is_valid_name(name: str) -> bool:
    try:
        return bool(_NAME_VALIDATOR.validate_python(name))
    except ValidationError:
        return False


def _convert_server(server: object, rewriter: VariableRewriter) -> tuple[ServerTable, list[str]]:
    """Return a server's table, and the keys of its JSON that were ignored."""
    if not isinstance(server, dict):
        raise FileContentError("it is not a table")
    if server.get("disabled") in (True, "true") or server.get("enabled") in (False, "false"):
        raise FileContentError("it is disabled")
    kind = re.sub(r"[-_]|streamable", "", str(server.get("type") or server.get("transport") or "").lower())
    if kind not in ("", "stdio", "http", "sse"):
        raise FileContentError("its type is none of stdio, http and sse")
    url_key = next((key for key in _URL_KEYS if server.get(key)), None)
    if url_key and server.get("command") and not kind:
        raise FileContentError("it has both a command and a url")
    used: Iterable[str]
    if server.get("command") and kind in ("", "stdio"):
        table = _convert_program(server, rewriter)
        used = ("command", "args", "env", "cwd")
    elif url_key and kind != "stdio":
        table = _convert_remote(server, url_key, kind, rewriter)
        used = (url_key, "headers")
    else:
        missing = {"": "command or url", "stdio": "command"}.get(kind, "url")
        raise FileContentError(f"it has no {missing}")
    ignored = [key for key in server if key not in (*used, *_COMMON_KEYS)]
    return {key: value for key, value in table.items() if value}, ignored


def _convert_program(server: Mapping[str, object], rewriter: VariableRewriter) -> ServerTable:
    given = server.get("args") or []
    if not isinstance(given, list):
        raise FileContentError("args is not a list")
    args = [_as_text(item, "an item of args") for item in given]
    command = rewriter.rewrite(_as_text(server["command"], "command").strip(), "command")
    cwd = rewriter.rewrite(_as_text(server.get("cwd") or "", "cwd"), "cwd")
    # The other program starts a server in the project's folder, but the bot starts it in the config's folder.
    if not cwd and any(_is_relative_path(arg.rpartition("=")[2], rewriter.folder) for arg in args):
        cwd = "."
    return {
        "command": _absolute(command, rewriter.folder) if "/" in command else command,
        "args": [rewriter.rewrite(arg, _argument_name(before, arg)) for before, arg in pairwise(["", *args])],
        "env": _convert_values(server, "env", rewriter),
        "cwd": cwd and _absolute(cwd, rewriter.folder),
    }


def _convert_remote(server: Mapping[str, object], url_key: str, kind: str, rewriter: VariableRewriter) -> ServerTable:
    url = _as_text(server[url_key], url_key).strip()
    if not url.startswith("${"):
        try:
            HttpUrl(re.sub(r"\$\{[^}]*\}", "1", url))
        except ValidationError:
            raise FileContentError("its url is no http:// or https:// address") from None
    # The bot uses SSE for a URL that ends in /sse, unless `transport` says otherwise.
    needs_transport = kind == "sse" or url.partition("?")[0].rstrip("/").endswith("/sse")
    return {
        "url": rewriter.rewrite(url, "url"),
        "transport": kind if needs_transport else "",
        "headers": _convert_values(server, "headers", rewriter),
    }


def _convert_values(server: Mapping[str, object], key: str, rewriter: VariableRewriter) -> dict[str, str]:
    given = server.get(key) or {}
    if not isinstance(given, dict):
        raise FileContentError(f"{key} is not a table")
    return {
        _as_text(name, f"a name in {key}"): rewriter.rewrite(_as_text(value, f"a value in {key}"), name)
        for name, value in given.items()
        if value is not None
    }


def _as_text(value: object, what: str) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str) or re.search(r"[\x00\ud800-\udfff]", value):
        raise FileContentError(f"{what} is not text")
    return value


def _argument_name(before: str, arg: str) -> str:
    """Return the option that `arg` is the value of, if that option names a secret. Otherwise return `args`."""
    is_its_value = re.fullmatch(r"--?[\w-]+", before) and not arg.startswith("--")
    return before if is_its_value and is_secret_name(before) else "args"


def _is_relative_path(arg: str, folder: Path) -> bool:
    try:
        return arg.startswith(("./", "../")) or (arg[:1] not in ("", "/") and (folder / arg).exists())
    except OSError:  # Too long to be a path.
        return False


def _absolute(path: str, folder: Path) -> str:
    if path.startswith("~/"):
        return "${HOME}" + path[1:]
    return path if re.match(r"[~/]|\$\{|[A-Za-z]:[\\/]", path) else str(folder / path)
