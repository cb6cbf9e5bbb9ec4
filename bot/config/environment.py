"""The environment's part in the config: `.env` files, `${VARIABLE}` in texts, and sections that variables fill in."""

import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from agent.util.config_templates import ConfigPath, EnvVariable, ExpandedString
from bot.config import file_editor
from bot.config.base import StartError

SECTION_VARIABLES = {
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
"""The variable behind each key. Variables fill in a section only if they, and not the file, set its first key."""
_INDEPENDENT_KEYS = ("http",)
"""The sections in which each variable counts by itself, whatever the first key is."""


def read_environment(config_file: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the process's environment, on top of the `.env` files of the current folder and the config's folder."""
    env: dict[str, str] = {}
    for dotenv in (Path(".env"), config_file.parent / ".env"):
        if dotenv.is_file():
            values = dotenv_values(stream=io.StringIO(read_config_text(dotenv), newline=None), interpolate=False)
            env |= {name: value for name, value in values.items() if value is not None}
    # `docker --env-file` passes a line's quotes on as part of the value.
    return env | {name: strip_quotes(value) for name, value in environ.items()}


def read_config_text(path: Path) -> str:
    """Return the text of the config or of a `.env` file. Raises `StartError`."""
    try:
        return file_editor.read(path)[1]
    except OSError as error:
        raise StartError(f"{path}: can't be read: {error.strerror}") from None
    except file_editor.FileContentError as error:
        raise StartError(f"{path}: {error}") from None


def strip_quotes(text: str) -> str:
    """Remove the spaces and the one pair of quotes that pasting leaves around a value."""
    text = text.strip()
    quoted = re.fullmatch(r"""["]([^"]*)"|'([^']*)'|\u201c(.*)\u201d""", text)
    return "".join(quoted.groups("")).strip() if quoted else text


def sections_from_environment(env: Mapping[str, str], written: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the keys that variables add to the file's sections. A key in the file always wins."""
    sections = {name: _section_from_environment(name, env, written.get(name, {})) for name in SECTION_VARIABLES}
    return {name: section for name, section in sections.items() if section}


def _section_from_environment(name: str, env: Mapping[str, str], written: object) -> dict[str, Any]:
    if not isinstance(written, dict):
        return {}
    variables = SECTION_VARIABLES[name]
    values: dict[str, Any] = {key: value for key, var in variables.items() if (value := env.get(var, "").strip())}
    if "users" in values:
        values["users"] = values["users"].replace(",", " ").split()
    first_key = next(iter(variables))
    if name not in _INDEPENDENT_KEYS and (first_key not in values or first_key in written):
        return {}
    return {key: value for key, value in values.items() if key not in written}


@dataclass
class VariableExpander:
    """Replaces `${NAME}` and `${NAME:-default}` in the config's texts, and notes the variables that are not set."""

    env: Mapping[str, str]
    template_sections: Collection[str]
    """The sections whose texts stay an `ExpandedString`, which remembers the parts that came from variables."""
    unset: list[tuple[ConfigPath, str]] = field(default_factory=list)

    def expand(self, value: Any, location: ConfigPath = ()) -> Any:
        match value:
            case str() if "${" in value:
                return self._expand_text(value, location)
            case dict():
                return {key: self.expand(item, (*location, key)) for key, item in value.items()}
            case list():
                return [self.expand(item, (*location, index)) for index, item in enumerate(value)]
        return value

    def _expand_text(self, text: str, location: ConfigPath) -> str:
        first, *rest = re.split(r"\$\{(\w+)(?::-([^}]*))?\}", text)
        pieces = [first]
        for name, default, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            pieces += [self._variable(name, default, location), following]
        expanded = ExpandedString.from_pieces(pieces)
        return expanded if rest and location[0] in self.template_sections else str(expanded)

    def _variable(self, name: str, default: str | None, location: ConfigPath) -> str | EnvVariable:
        value = self.env.get(name, "").strip()
        if default is not None and not value:
            return default
        if name not in self.env:
            self.unset.append((location, name))
        return EnvVariable(name, value)
