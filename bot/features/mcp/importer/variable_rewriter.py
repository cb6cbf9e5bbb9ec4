"""Rewrites imported values: converts another program's variables to the config's syntax, and extracts secrets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from agent.util.secret_detection import is_secret_name, secret_spans
from bot.config.file_editor import FileContentError

VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
"""Matches `${NAME}` and `${NAME:-default}`."""
VARIABLE_PREFIX = "MCP_"
"""The prefix of new variables. Without one, a server's own SLACK_BOT_TOKEN would be taken for the bot's."""


@dataclass(kw_only=True)
class VariableRewriter:
    """Rewrites the values of one server, and collects in `secrets` the secrets that it replaces with variables."""

    server: str
    folder: Path
    known: Mapping[str, str]
    prefix: str
    """The prefix for the names of the variables that replace secrets."""
    secrets: dict[str, str] = field(default_factory=dict)

    def rewrite(self, value: str, name: str) -> str:
        """Return the value as it should stand in the config. `name` is the variable, header or option that it sets."""
        whole = is_secret_name(name)
        parts = re.split(r"(\$\{[^}]*\})", value)
        if len(parts) == 1:
            return self._replace_secrets(value, name, whole=whole)
        return "".join(
            self._convert_reference(part[2:-1], name) if index % 2 else self._replace_secrets(part, name, whole=False)
            for index, part in enumerate(parts)
        )

    def _convert_reference(self, inside: str, name: str) -> str:
        match inside.partition(":"):
            case ("workspaceFolder" | "workspaceRoot", "", ""):
                return str(self.folder)
            case ("workspaceFolderBasename", "", ""):
                return self.folder.name
            case ("userHome", "", ""):
                return "${HOME}"
            case ("pathSeparator" | "/", "", ""):
                return "/"
            case ("input", ":", input_name):
                return f"${{{_variable_name(input_name, VARIABLE_PREFIX)}}}"
        inside = re.sub(r"\Aenv:(?!-)", "", inside)
        found = VARIABLE_REFERENCE.fullmatch(f"${{{inside}}}")
        if "${" in inside or not found:
            raise FileContentError(f"{name} has a ${{...}} that only the other program can fill in")
        variable, default = found.groups()
        replaced = default and self._replace_secrets(default, name, whole=is_secret_name(name))
        if replaced != default:
            # Defaults cannot nest, so the server gets the secret default, unless the variable is already set.
            return f"${{{variable}}}" if self.known.get(variable) else replaced
        return found[0]

    def _replace_secrets(self, text: str, name: str, *, whole: bool) -> str:
        """Replace each secret in the text with a variable. `whole` says that the text's name marks it as a secret."""
        result = ""
        position = 0
        for start, end in secret_spans(text, whole=whole):
            variable = self._store_secret(text[start:end], name)
            result += f"{text[position:start]}${{{variable}}}"
            position = end
        return result + text[position:]

    def _store_secret(self, secret: str, name: str) -> str:
        """Record a secret under a variable that is free or already holds it, and return that variable's name."""
        base = _variable_name(f"{self.server}_{name}", self.prefix)
        taken = {**self.known, **self.secrets}
        names = (base if number == 1 else f"{base}_{number}" for number in count(1))
        variable = next(candidate for candidate in names if taken.get(candidate, secret) == secret)
        self.secrets[variable] = secret
        return variable


def _variable_name(name: str, prefix: str) -> str:
    return prefix + re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
