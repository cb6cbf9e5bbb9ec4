"""Collects the credentials of a config, so that they can be removed from results, errors and the log."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic import AnyUrl, SecretStr

from agent.util.config_templates import ConfigPath, ConfigTemplate, walk_leaves
from agent.util.secret_detection import (
    is_credential,
    is_plain_word,
    is_secret_name,
    looks_like_a_key,
    looks_like_a_password,
    secret_spans,
)
from bot.config.sealed_variables import PREFIX as SEALED_PREFIX
from bot.config.settings import Settings

_NAMED_VALUE_TABLES = ("env", "headers", "body")
"""The tables whose keys are names that the operator chose, and whose values may or may not be credentials."""
_ARGUMENTS = ("args", "command")
_ADDRESS = re.compile(r"url|\w+_url|endpoint|homeserver|remote")
_SHORTEST_URL_VARIABLE = 12


def find_secrets(settings: Settings, env: Mapping[str, str]) -> set[str]:
    """Return the credentials in the settings and the environment.

    A setting that only ever holds a credential always counts. Any other value counts if its name or its shape says so.
    """
    variables = {name: value.strip() for name, value in env.items() if value.strip()}
    free_form: dict[str, Any] = {"extensions": settings.extensions}
    public_url_sections = {"http"}
    for declared in settings.declarations:
        variables |= declared.variables
        free_form |= declared.free_form_values
        public_url_sections.update(declared.public_url_sections)
    found = set(_in_environment(variables))
    previous = ""
    for key, value in _text_values(settings.model_dump(exclude=set(free_form)) | free_form):
        text = _as_text(value)
        if key[0] in free_form or _may_hold_credential(key, value, public_url_sections):
            is_argument = any(part in _ARGUMENTS for part in key[-3:])
            found.update(_in_value(_option_name(previous, text) if is_argument else str(key[-1]), text))
            found.update(_variables_in(text, variables))
        elif isinstance(value, SecretStr) and not (key[-1] == "api_key" and is_plain_word(text)):
            # A local model server takes any word for a key, such as "ollama".
            found.update((text, *_variables_in(text, variables)))
        previous = text
    return {secret.removeprefix("Bearer ") for secret in found if secret}


def _text_values(tree: Mapping[str, Any]) -> Iterator[tuple[ConfigPath, object]]:
    text_types = (str, SecretStr, AnyUrl, ConfigTemplate)
    return ((key, value) for key, value in walk_leaves(tree) if isinstance(value, text_types))


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return value.outline if isinstance(value, ConfigTemplate) else str(value)


def _may_hold_credential(key: ConfigPath, value: object, public_url_sections: Collection[str]) -> bool:
    """Whether the setting can hold a credential, an ordinary value, or a mix of both."""
    if len(key) > 2 and (key[-2] in _NAMED_VALUE_TABLES or key[-2] in _ARGUMENTS):
        return True
    is_address = bool(_ADDRESS.fullmatch(str(key[-1]))) and key[0] not in public_url_sections
    return is_address and not isinstance(value, SecretStr)


def _option_name(previous: str, argument: str) -> str:
    """Return the option before a command-line argument, if that option takes a credential."""
    follows_option = re.fullmatch(r"--?[\w-]+", previous) and not argument.startswith("--")
    return previous if follows_option and is_secret_name(previous) else ""


def _in_value(name: str, text: str) -> Iterator[str]:
    """Yield the whole text if its name marks it as a credential, and any credentials inside the text."""
    if name and is_credential(name, text) and "\0" not in text:
        yield text
    for start, end in secret_spans(text):
        secret = text[start:end]
        lead = text[:start]
        if "\0" in secret:  # A declared tool's placeholder.
            continue
        if lead.endswith(f"//{secret}:"):  # As in postgres:postgres@, where the password alone is a common word.
            yield f"{secret}:{secret}@"
        elif not is_plain_word(secret) or not re.search(r"(?i:key|auth)\W+\Z", lead):
            yield from (secret, unquote(secret))


def _variables_in(text: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the values of the variables in this text that are credentials.

    A variable counts by its own name and shape, or if it fills a long part of a URL's path or query.
    """
    decoded = unquote(text)
    url = re.search(r"://[^/?]*(.*)", decoded)
    for name, value in variables.items():
        if name in ("PWD", "OLDPWD") or not (value in text or value in decoded):
            continue
        in_url = url and len(value) >= _SHORTEST_URL_VARIABLE and value in url[1] and not is_plain_word(value)
        if in_url or is_credential(name, value) or looks_like_a_password(value):
            yield value


def _in_environment(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the credentials that no setting names, such as those that a library reads by itself."""
    for name, value in variables.items():
        is_model_key = name == "OPENAI_API_KEY" and not is_plain_word(value)
        if is_model_key or name.startswith(SEALED_PREFIX) or (is_secret_name(name) and looks_like_a_key(value)):
            yield value
        elif name == "OPENAI_BASE_URL" or name.upper().endswith("_PROXY"):
            yield from _in_value("", value)
