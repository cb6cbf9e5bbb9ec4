"""Rewrites a value's variables as the config knows them, and puts variables in the place of its secrets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from agent.secret_detection import names_a_secret, secret_spans
from bot.editing import UnusableError

REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
PREFIX = "MCP_"
"""Without a prefix, a server's own SLACK_BOT_TOKEN or OPENAI_API_KEY would be taken for the bot's."""


@dataclass
class Variables:
    """Of one server."""

    server: str
    folder: Path
    known: Mapping[str, str]
    prefix: str
    """For the names of the variables that take the place of secrets."""
    secrets: dict[str, str] = field(default_factory=dict)

    def rewrite(self, value: str, name: str) -> str:
        """`name` is what the value is for: a variable, a header or an option."""
        whole = names_a_secret(name)
        parts = re.split(r"(\$\{[^}]*\})", value)
        if len(parts) == 1:
            return self._hidden(value, name, whole=whole)
        return "".join(
            self._reference(part[2:-1], name) if at % 2 else self._hidden(part, name, whole=False)
            for at, part in enumerate(parts)
        )

    def _reference(self, inside: str, name: str) -> str:
        match inside.partition(":"):
            case ("workspaceFolder" | "workspaceRoot", "", ""):
                return str(self.folder)
            case ("workspaceFolderBasename", "", ""):
                return self.folder.name
            case ("userHome", "", ""):
                return "${HOME}"
            case ("pathSeparator" | "/", "", ""):
                return "/"
            case ("input", ":", asked):
                return f"${{{_variable(asked, PREFIX)}}}"
        inside = re.sub(r"\Aenv:(?!-)", "", inside)
        if "${" in inside or not (found := REFERENCE.fullmatch(f"${{{inside}}}")):
            raise UnusableError(f"{name} has a ${{...}} that only the other program can fill in")
        variable, default = found.groups()
        if default and (hidden := self._hidden(default, name, whole=names_a_secret(name))) != default:
            # Defaults don't nest, so a secret one is what the server gets, unless the variable is set by now.
            return f"${{{variable}}}" if self.known.get(variable) else hidden
        return found[0]

    def _hidden(self, text: str, name: str, *, whole: bool) -> str:
        done, at = "", 0
        for start, end in secret_spans(text, whole=whole):
            done, at = f"{done}{text[at:start]}${{{self._store(text[start:end], name)}}}", end
        return done + text[at:]

    def _store(self, secret: str, name: str) -> str:
        base = _variable(f"{self.server}_{name}", self.prefix)
        taken = {**self.known, **self.secrets}
        names = (base if number == 1 else f"{base}_{number}" for number in count(1))
        variable = next(each for each in names if taken.get(each, secret) == secret)
        self.secrets[variable] = secret
        return variable


def _variable(name: str, prefix: str) -> str:
    return prefix + re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
