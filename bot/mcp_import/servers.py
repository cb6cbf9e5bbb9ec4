"""Turns each server of the JSON into the keys of an [mcp.NAME] table, and says what became of it."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path

from pydantic import HttpUrl, TypeAdapter, ValidationError

from agent.mcp.settings import ServerName
from agent.secret_detection import names_a_secret
from bot.editing import UnusableError
from bot.mcp_import.variables import PREFIX, REFERENCE, Variables

Table = dict[str, str | list[str] | dict[str, str]]
_NAME: TypeAdapter[str] = TypeAdapter(ServerName)
_NAME_CHARS = 30
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_COMMON_KEYS = ("type", "transport", "disabled", "enabled")


@dataclass
class Plan:
    tables: dict[str, Table] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def unset(self, known: Collection[str]) -> list[str]:
        needed = {found[1] for found in REFERENCE.finditer(json.dumps(self.tables)) if found[2] is None}
        return sorted(needed - {*known, *self.secrets})


def plan(
    servers: Mapping[str, object],
    folder: Path,
    present: Collection[str],
    known: Mapping[str, str],
    prefix: str = PREFIX,
) -> Plan:
    """`present` has the config's servers, and `known` the variables that are set."""
    result = Plan()
    for given, name in _names(servers).items():
        label = name if name == given else json.dumps(given)
        variables = Variables(name, folder, {**known, **result.secrets}, prefix)
        try:
            if name in present:
                raise UnusableError(f"[mcp.{name}] is already there")
            result.tables[name], ignored = _table(servers[given], variables)
        except UnusableError as reason:
            result.notes.append(f"Skipped {label}: {reason}.")
            continue
        result.secrets |= variables.secrets
        renamed = f" as {name}: a name has up to {_NAME_CHARS} letters, digits, - and single _" if name != given else ""
        result.notes.append(f"Added {label}{renamed}.")
        if ignored:
            result.notes.append(f"  Ignored its keys: {', '.join(map(json.dumps, ignored))}.")
    return result


def _names(given: Collection[str]) -> dict[str, str]:
    """They depend on the file alone, so that importing it again adds nothing."""
    names = {name: name for name in given if _is_name(name)}
    for name in (name for name in given if name not in names):
        letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
        base = re.sub(r"_+", "_", re.sub(r"[^A-Za-z0-9_-]+", "-", letters)).strip("_-") or "server"
        endings = (f"-{number}" if number > 1 else "" for number in count(1))
        tries = (base[: _NAME_CHARS - len(ending)].rstrip("_-") + ending for ending in endings)
        names[name] = next(each for each in tries if each not in names.values())
    return {name: names[name] for name in given}


def _is_name(name: str) -> bool:
    try:
        return bool(_NAME.validate_python(name))
    except ValidationError:
        return False


def _table(server: object, variables: Variables) -> tuple[Table, list[str]]:
    """Also gives the keys that it had no use for."""
    if not isinstance(server, dict):
        raise UnusableError("it is not a table")
    if server.get("disabled") in (True, "true") or server.get("enabled") in (False, "false"):
        raise UnusableError("it is disabled")
    kind = re.sub(r"[-_]|streamable", "", str(server.get("type") or server.get("transport") or "").lower())
    if kind not in ("", "stdio", "http", "sse"):
        raise UnusableError("its type is none of stdio, http and sse")
    url_key = next((key for key in _URL_KEYS if server.get(key)), None)
    if url_key and server.get("command") and not kind:
        raise UnusableError("it has both a command and a url")
    used: Iterable[str]
    if server.get("command") and kind in ("", "stdio"):
        table, used = _local(server, variables), ("command", "args", "env", "cwd")
    elif url_key and kind != "stdio":
        table, used = _remote(server, url_key, kind, variables), (url_key, "headers")
    else:
        raise UnusableError(f"it has no {'command' if kind == 'stdio' else 'url' if kind else 'command or url'}")
    ignored = [key for key in server if key not in (*used, *_COMMON_KEYS)]
    return {key: value for key, value in table.items() if value}, ignored


def _local(server: Mapping[str, object], variables: Variables) -> Table:
    if not isinstance(given := server.get("args") or [], list):
        raise UnusableError("args is not a list")
    args = [_text(each, "an item of args") for each in given]
    command = variables.rewrite(_text(server["command"], "command").strip(), "command")
    cwd = variables.rewrite(_text(server.get("cwd") or "", "cwd"), "cwd")
    # The other program starts a server in the project, and the bot would start it beside the config.
    if not cwd and any(_is_relative_path(arg.rpartition("=")[2], variables.folder) for arg in args):
        cwd = "."
    return {
        "command": _absolute(command, variables.folder) if "/" in command else command,
        "args": [variables.rewrite(arg, _option(before, arg)) for before, arg in pairwise(["", *args])],
        "env": _values(server, "env", variables),
        "cwd": cwd and _absolute(cwd, variables.folder),
    }


def _remote(server: Mapping[str, object], url_key: str, kind: str, variables: Variables) -> Table:
    url = _text(server[url_key], url_key).strip()
    if not url.startswith("${"):
        try:
            HttpUrl(re.sub(r"\$\{[^}]*\}", "1", url))
        except ValidationError:
            raise UnusableError("its url is no http:// or https:// address") from None
    # The config takes a URL that ends in /sse for SSE, unless it is told otherwise.
    stated = kind == "sse" or url.partition("?")[0].rstrip("/").endswith("/sse")
    return {
        "url": variables.rewrite(url, "url"),
        "transport": kind if stated else "",
        "headers": _values(server, "headers", variables),
    }


def _values(server: Mapping[str, object], key: str, variables: Variables) -> dict[str, str]:
    if not isinstance(given := server.get(key) or {}, dict):
        raise UnusableError(f"{key} is not a table")
    return {
        _text(name, f"a name in {key}"): variables.rewrite(_text(value, f"a value in {key}"), name)
        for name, value in given.items()
        if value is not None
    }


def _text(value: object, what: str) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str) or re.search(r"[\x00\ud800-\udfff]", value):
        raise UnusableError(f"{what} is not text")
    return value


def _option(before: str, arg: str) -> str:
    is_its_value = re.fullmatch(r"--?[\w-]+", before) and not arg.startswith("--")
    return before if is_its_value and names_a_secret(before) else "args"


def _is_relative_path(arg: str, folder: Path) -> bool:
    try:
        return arg.startswith(("./", "../")) or (arg[:1] not in ("", "/") and (folder / arg).exists())
    except OSError:  # Too long to be a path.
        return False


def _absolute(path: str, folder: Path) -> str:
    if path.startswith("~/"):
        return "${HOME}" + path[1:]
    return path if re.match(r"[~/]|\$\{|[A-Za-z]:[\\/]", path) else str(folder / path)
