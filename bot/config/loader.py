"""Reads threadhand.toml, .env and the environment into a `Config`, or says what is wrong with them."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.util.config_templates import walk_leaves
from bot.config import sealed_variables
from bot.config.base import Config, StartError
from bot.config.declarations import FeatureClasses
from bot.config.environment import (
    VariableExpander,
    read_config_text,
    read_environment,
    sections_from_environment,
    strip_quotes,
)
from bot.config.error_messages import dotted_key, explain_errors
from bot.config.file_editor import OperatorFileError
from bot.config.settings import Settings, settings_model

DEFAULT_FILE = Path("threadhand.toml")

_TOKEN_KEYS = ("bot_token", "app_token", "signing_secret", "access_token", "api_key", "api_token")
_TOML_HINTS = {
    "\xa0": "the line holds a no-break space, so type its spaces again",
    "[\u201c\u201d]": "the line holds curly quotes, so type its quotes again",
    r'"[^"]*\\': "put a text that holds a backslash in single quotes",
}
"""A hint for each pattern that often causes a syntax error in a line."""


def load_config(file: Path | None, environ: Mapping[str, str], features: FeatureClasses) -> Config:
    """Load the config of a bot with these features. Raises `StartError`."""
    path = file or DEFAULT_FILE
    env = read_environment(path, environ)
    written = _parse_toml(path) if file or path.exists() else {}
    # The config says where the sealed variables and their key are, so it is first read with stand-ins for them.
    sealed = _sealed_references(written, env)
    stand_ins = dict.fromkeys(sealed, "0")
    model = settings_model(features)
    config = _validate(path, written, stand_ins | env, model)
    if not sealed:
        return config
    try:
        decrypted = {name: value for name, value in config.sealed_variables.decrypt_all().items() if value is not None}
    except OperatorFileError as error:
        raise StartError(str(error)) from None
    locked = frozenset(server for name, server in sealed.items() if name not in decrypted)
    return replace(_validate(path, written, stand_ins | decrypted | env, model), locked_servers=locked)


def _parse_toml(path: Path) -> dict[str, Any]:
    text = read_config_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        position = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(position[1]) - 1] if position else ""
        hint = next((f"; {hint}" for pattern, hint in _TOML_HINTS.items() if re.search(pattern, line)), "")
        raise StartError(f"{path}: this is not valid TOML: {error}{hint}") from None


def _sealed_references(written: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, str]:
    """Return each sealed variable that the environment does not set, with the name of the server that uses it."""
    reference = re.compile(rf"\$\{{({sealed_variables.PREFIX}\w+)\}}")
    servers: dict[str, str] = {}
    for location, value in walk_leaves(written.get(sealed_variables.SECTION)):
        if location and isinstance(value, str):
            servers |= {name: str(location[0]) for name in reference.findall(value) if name not in env}
    return servers


def _validate(path: Path, written: Mapping[str, Any], env: Mapping[str, str], model: type[Settings]) -> Config:
    expander = VariableExpander(env, [section for feature in model.features for section in feature.template_sections])
    values = expander.expand(written)
    if expander.unset:
        unset = [f"{dotted_key(location)}: {name}" for location, name in expander.unset]
        raise StartError("\n".join(f"{path}: {name} is not set; export it, or put it in .env" for name in unset))
    from_env = sections_from_environment(env, written)
    values |= {name: values.get(name, {}) | section for name, section in from_env.items()}
    if data_dir := env.get("THREADHAND_DATA_DIR", "").strip():
        values.setdefault("data_dir", data_dir)
    for section in values.keys() & {"slack", "matrix", "upstreams", "http"}:
        _strip_quotes_from_tokens(values[section])
    try:
        settings = model.model_validate(values)
    except ValidationError as error:
        raise StartError("\n".join(explain_errors(error.errors(), model, path, from_env))) from None
    return Config(settings=settings, folder=path.parent.resolve(), env=env, file=path if path.exists() else None)


def _strip_quotes_from_tokens(table: object) -> None:
    if isinstance(table, dict):
        for key, value in table.items():
            if key in _TOKEN_KEYS and isinstance(value, str):
                table[key] = strip_quotes(value)
            _strip_quotes_from_tokens(value)
