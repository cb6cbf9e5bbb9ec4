"""Reads threadhand.toml, .env and the environment into settings, or says what is wrong with them."""

import io
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dotenv import dotenv_values
from pydantic import ValidationError

from agent.util.config_templates import EnvVariable, ExpandedString, walk_leaves
from agent.util.secret_redactor import SecretRedactor
from bot.config import error_messages, file_editor, sealed_variables
from bot.config.credentials import find_secrets
from bot.config.sealed_variables import SealedVariables
from bot.config.settings import Settings

if TYPE_CHECKING:
    from storage.files.keyring import Keyring

DEFAULT_FILE = Path("threadhand.toml")
KEY_FILE = "secret.key"

# The environment fills in a section if it has the first of these keys and the file does not.
_SECTIONS = {
    "slack": {
        "bot_token": "SLACK_BOT_TOKEN",
        "app_token": "SLACK_APP_TOKEN",
        "signing_secret": "SLACK_SIGNING_SECRET",
        "api_url": "SLACK_API_URL",
    },
    "matrix": {
        "homeserver": "MATRIX_HOMESERVER",
        "user_id": "MATRIX_USER_ID",
        "password": "MATRIX_PASSWORD",
        "access_token": "MATRIX_ACCESS_TOKEN",
        "refresh_token": "MATRIX_REFRESH_TOKEN",
        "recovery_key": "MATRIX_RECOVERY_KEY",
    },
    "access": {"users": "THREADHAND_USERS"},
    "http": {"port": "THREADHAND_PORT", "host": "THREADHAND_HOST"},
}
_KEY_BY_KEY = ("http",)
"""Sections whose keys do not hang on the first."""
_TOKENS = ("bot_token", "app_token", "signing_secret", "access_token", "api_key", "api_token")
_TOML_SLIPS = {
    "\xa0": "the line holds a no-break space, so type its spaces again",
    "[\u201c\u201d]": "the line holds curly quotes, so type its quotes again",
    r'"[^"]*\\': "put a text that holds a backslash in single quotes",
}


class StartError(Exception):
    """Something that the operator must mend before the bot can start. The message says what and how."""


@dataclass(frozen=True)
class Config:
    settings: Settings
    folder: Path
    """Where relative paths start."""
    env: Mapping[str, str]
    file: Path | None = None
    port: int | None = None
    """From the command line, in place of `http.port`."""
    locked_servers: frozenset[str] = frozenset()
    """The MCP servers whose sealed credentials are missing, or open with no key."""

    @property
    def url(self) -> str:
        """The server's address, as people are given it."""
        return self.settings.http.url(self.port or self.settings.http.port)

    @property
    def data_dir(self) -> Path:
        return self.folder / self.settings.data_dir.expanduser()

    def resolve_path(self, path: Path) -> Path:
        return (self.folder / path.expanduser()).resolve()

    @property
    def keyring(self) -> "Keyring":
        from storage.files.keyring import Keyring

        return Keyring(self.data_dir / KEY_FILE, [each.get_secret_value() for each in self.settings.secret_keys])

    @property
    def sealed_variables(self) -> SealedVariables:
        return SealedVariables(self.data_dir, self.keyring)

    @cached_property
    def redactor(self) -> SecretRedactor:
        """Removes the config's credentials from a text, such as a tool's result or an error."""
        return SecretRedactor(self.secrets)

    @property
    def secrets(self) -> set[str]:
        return find_secrets(self.settings, self.env)


def load_config(file: Path | None, environ: Mapping[str, str]) -> Config:
    path = file or DEFAULT_FILE
    env = read_environment(path, environ)
    written = _parse(path) if file or path.exists() else {}
    # The config says where the sealed variables and their key are, so it is first read without them.
    sealed = _sealed_references(written, env)
    stand_ins = dict.fromkeys(sealed, "0")
    config = _validated(path, written, stand_ins | env)
    if not sealed:
        return config
    try:
        opened = {name: value for name, value in config.sealed_variables.decrypt_all().items() if value is not None}
    except file_editor.OperatorFileError as fault:
        raise StartError(str(fault)) from None
    locked = frozenset(server for name, server in sealed.items() if name not in opened)
    return replace(_validated(path, written, stand_ins | opened | env), locked_servers=locked)


def _sealed_references(written: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, str]:
    """Each sealed variable that the environment does not set, with the MCP server that names it."""
    texts = ((key[0], value) for key, value in walk_leaves(written.get("mcp")) if key and isinstance(value, str))
    reference = re.compile(rf"\$\{{({sealed_variables.PREFIX}\w+)\}}")
    return {name: str(server) for server, text in texts for name in reference.findall(text) if name not in env}


def _validated(path: Path, written: Mapping[str, Any], env: Mapping[str, str]) -> Config:
    from_env = {name: section for name in _SECTIONS if (section := _from_environment(name, env, written.get(name)))}
    unset: list[str] = []
    merged = _expand(written, env, (), unset)
    if unset:
        raise StartError("\n".join(f"{path}: {each} is not set; export it, or put it in .env" for each in unset))
    merged |= {name: merged.get(name, {}) | section for name, section in from_env.items()}
    if data_dir := env.get("THREADHAND_DATA_DIR", "").strip():
        merged.setdefault("data_dir", data_dir)
    for section in merged.keys() & {"slack", "matrix", "upstreams", "http"}:
        _bare_tokens(merged[section])
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        raise StartError("\n".join(error_messages.explain_errors(error.errors(), path, from_env, _SECTIONS))) from None
    return Config(settings, path.parent.resolve(), env, path if path.exists() else None)


def read_environment(config: Path, environ: Mapping[str, str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for dotenv in (Path(".env"), config.parent / ".env"):
        if dotenv.is_file():
            values = dotenv_values(stream=io.StringIO(_read(dotenv), newline=None), interpolate=False)
            env |= {name: value for name, value in values.items() if value is not None}
    # `docker --env-file` passes a line's quotes on as part of the value.
    return env | {name: strip_quotes(value) for name, value in environ.items()}


def strip_quotes(text: str) -> str:
    """Without the spaces and the one pair of quotes that pasting leaves around a value."""
    quoted = re.fullmatch(r"""["]([^"]*)"|'([^']*)'|\u201c(.*)\u201d""", text := text.strip())
    return "".join(quoted.groups("")).strip() if quoted else text


def _bare_tokens(table: object) -> None:
    if isinstance(table, dict):
        for key, value in table.items():
            if key in _TOKENS and isinstance(value, str):
                table[key] = strip_quotes(value)
            _bare_tokens(value)


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := _read(path))
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else ""
        hint = next((f"; {hint}" for sign, hint in _TOML_SLIPS.items() if re.search(sign, line)), "")
        raise StartError(f"{path}: this is not valid TOML: {error}{hint}") from None


def _read(path: Path) -> str:
    try:
        return file_editor.read(path)[1]
    except OSError as error:
        raise StartError(f"{path}: can't be read: {error.strerror}") from None
    except file_editor.FileContentError as error:
        raise StartError(f"{path}: {error}") from None


def _from_environment(name: str, env: Mapping[str, str], written: object) -> dict[str, Any]:
    variables = _SECTIONS[name]
    values: dict[str, Any] = {key: value for key, var in variables.items() if (value := env.get(var, "").strip())}
    if "users" in values:
        values["users"] = values["users"].replace(",", " ").split()
    first = next(iter(variables))
    given = {} if written is None else written
    if not isinstance(given, dict) or (name not in _KEY_BY_KEY and (first not in values or first in given)):
        return {}
    return {key: value for key, value in values.items() if key not in given}


def _expand(value: Any, env: Mapping[str, str], location: tuple[str | int, ...], unset: list[str]) -> Any:
    def variable(name: str, default: str | None) -> str | EnvVariable:
        if default is not None and not env.get(name, "").strip():
            return default
        if name not in env:
            unset.append(f"{error_messages.dotted_key(location)}: {name}")
        return EnvVariable(name, env.get(name, "").strip())

    match value:
        case str() if "${" in value:
            first, *rest = re.split(r"\$\{(\w+)(?::-([^}]*))?\}", value)
            pieces = [first]
            for name, default, written in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
                pieces += [variable(name, default), written]
            text = ExpandedString.from_pieces(pieces)
            return text if rest and location[0] == "tools" else str(text)
        case dict():
            return {key: _expand(item, env, (*location, key), unset) for key, item in value.items()}
        case list():
            return [_expand(item, env, (*location, index), unset) for index, item in enumerate(value)]
    return value
