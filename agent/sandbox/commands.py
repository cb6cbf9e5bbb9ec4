"""Takes a command line apart, so that a rule for one command does not stretch to whatever is chained to it."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent.permissions.matching import Compound

_TOKEN = re.compile(
    r"""
      (?P<plain> '[^']*' | "(?:[^"\\$`]|\\.)*" | \\[^\n] | (?<=[ \t])2>&1(?![^\s;&|]) | [^;&|\n'"\\$`<>()\#{}] )
    | (?P<joint> &&|\|\||[;&|\n] )
    | (?P<other> (?<![^\s;&|])\#[^\n]* | . )
    """,
    re.VERBOSE | re.DOTALL,
)


_PRELUDE = re.compile(
    r"^(?:(?:[!{]|if|then|elif|else|while|until|do|time|env|exec|command|nohup|sudo|xargs|\w+=\S*) )+"
)
_STARTER = re.compile(r"^(?:(?:ba|da|z)?sh -\w*c|eval|nice|setsid|timeout \S+) ")


def compound(line: str) -> Compound:
    """Substitution, redirection, groups and comments can hide any command, so they add a part that only `*` fits."""
    parts, opaque = [""], False
    for token in _TOKEN.finditer(line):
        opaque |= bool(token["other"])
        if token["joint"] or token["other"] in ("(", ")", "`"):
            parts.append("")
        else:
            parts[-1] += token[0]
    spaced = [each for part in parts if (each := re.sub(r"[ \t]+", " ", part).strip(" "))]
    return Compound(
        line, [*spaced, "\0"] if opaque else spaced, [*map(_core, spaced), *(_PRELUDE.sub("", each) for each in spaced)]
    )


def _core(part: str) -> str:
    """The command that a part runs, without quotes, the program's folder, or a program that only starts another."""
    text, before = re.sub(r"""['"\\]""", "", part), ""
    while text != before:
        text, before = _STARTER.sub("", _PRELUDE.sub("", re.sub(r"^[^\s=]*/", "", text))), text
    return text


def words(line: str) -> list[str]:
    """Whatever in a command line may be a path: its words, and their pieces as in `--file=PATH` and `HEAD:PATH`."""
    found = re.split(r"""[\s;&|<>()`'"=:@,]+""", line)
    with suppress(ValueError):  # A quotation is not closed.
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        found += lexer
    return list(dict.fromkeys(filter(None, found)))


def by_parts(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A call's arguments, as the rules should see them."""
    command = arguments.get("command")
    return {**arguments, "command": compound(command)} if isinstance(command, str) else arguments
