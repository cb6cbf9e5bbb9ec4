"""`ConfigTemplate`: a string of the config, split into fixed text, `${VARIABLES}` and `{placeholders}`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_-]*"

ParameterValues = Mapping[str, Any]
ConfigPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value in the config."""


@dataclass(frozen=True)
class EnvVariable:
    """An environment variable that the config names as `${NAME}`, with its value, which may be a secret."""

    name: str
    value: str

    def __repr__(self) -> str:
        """Leave the value out. Stored approval prompts hold a hash of this text, so it must not change."""
        return f"Variable(name={self.name!r})"


@dataclass(frozen=True)
class Placeholder:
    """A `{name}` in a template, which stands for the value of a tool's parameter."""

    name: str


class ExpandedString(str):
    """A string of the config that remembers which of its pieces came from the environment.

    Those pieces are secret, and braces in them are not placeholders.
    """

    pieces: Sequence[str | EnvVariable]

    @classmethod
    def from_pieces(cls, pieces: Sequence[str | EnvVariable]) -> "ExpandedString":
        text = cls("".join(piece if isinstance(piece, str) else piece.value for piece in pieces))
        text.pieces = pieces
        return text


@dataclass(frozen=True)
class ConfigTemplate:
    """A string with placeholders, which a tool call's values fill in."""

    parts: tuple[str | EnvVariable | Placeholder, ...]

    def __repr__(self) -> str:
        """Stored approval prompts hold a hash of this text, so it must not change."""
        return f"Template(parts={self.parts!r})"

    @classmethod
    def parse(cls, text: object) -> "ConfigTemplate":
        if not isinstance(text, str):
            raise ValueError("must be a string; put it in quotes")
        if "\0" in text:
            raise ValueError("can't hold a NUL character; remove it")
        parts: list[str | EnvVariable | Placeholder] = []
        for piece in text.pieces if isinstance(text, ExpandedString) else [text]:
            parts += _split_placeholders(piece) if isinstance(piece, str) else [piece]
        return cls(tuple(parts))

    @property
    def placeholder_names(self) -> list[str]:
        return [part.name for part in self.parts if isinstance(part, Placeholder)]

    @property
    def is_single_placeholder(self) -> bool:
        return len(self.parts) == 1 and bool(self.placeholder_names)

    @property
    def outline(self) -> str:
        """The text with a NUL character in place of each placeholder, for checks of its fixed parts."""
        return self.fill(dict.fromkeys(self.placeholder_names, "\0"))

    def fill(self, values: ParameterValues) -> str:
        text = ""
        for part in self.parts:
            match part:
                case Placeholder(name):
                    text += as_text(values[name])
                case EnvVariable(_, value):
                    text += value
                case _:
                    text += part
        return text


TemplateField = Annotated[
    ConfigTemplate, PlainValidator(ConfigTemplate.parse, json_schema_input_type=str), PlainSerializer(repr)
]
"""The type of a pydantic field that is written as a string and holds a template."""


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def walk_leaves(tree: object, key: ConfigPath = ()) -> Iterator[tuple[ConfigPath, object]]:
    """Yield each value in nested dicts, lists and tuples, with the path that leads to it."""
    if isinstance(tree, dict | list | tuple):
        for step, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from walk_leaves(child, (*key, step))
    else:
        yield key, tree


def _split_placeholders(text: str) -> Iterator[str | Placeholder]:
    for token in re.findall(rf"\{{\{{|\}}\}}|\{{{NAME_PATTERN}\}}|[{{}}]|[^{{}}]+", text):
        if token in ("{", "}"):
            raise ValueError(f"a {token} is no part of a placeholder like {{name}}; write {token * 2} for a brace")
        if token in ("{{", "}}"):
            yield token[0]
        elif token.startswith("{"):
            yield Placeholder(token[1:-1])
        else:
            yield token
