"""Splits a shell command line, so that a rule for one command does not also allow whatever is chained to it."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent.matching.patterns import MultiPartArgument

_TOKEN = re.compile(
    r"""
      (?P<plain> '[^']*' | "(?:[^"\\$`]|\\.)*" | \\[^\n] | (?<=[ \t])2>&1(?![^\s;&|]) | [^;&|\n'"\\$`<>()\#{}] )
    | (?P<separator> &&|\|\||[;&|\n] )
    | (?P<other> (?<![^\s;&|])\#[^\n]* | . )
    """,
    re.VERBOSE | re.DOTALL,
)


_PREFIX_WORDS = re.compile(
    r"^(?:(?:[!{]|if|then|elif|else|while|until|do|time|env|exec|command|nohup|sudo|xargs|\w+=\S*) )+"
)
"""Shell keywords, assignments and programs that can stand before the real command."""
_WRAPPER_PROGRAM = re.compile(r"^(?:(?:ba|da|z)?sh -\w*c|eval|nice|setsid|timeout \S+) ")
"""Programs that only start the command which follows them."""


def split_command_line(line: str) -> MultiPartArgument:
    """Split a command line into the commands that the rules judge one by one.

    Substitution, redirection, groups and comments can hide any command, so they add a part that only `*` matches.
    """
    raw_parts = [""]
    is_opaque = False
    for token in _TOKEN.finditer(line):
        is_opaque |= bool(token["other"])
        if token["separator"] or token["other"] in ("(", ")", "`"):
            raw_parts.append("")
        else:
            raw_parts[-1] += token[0]
    trimmed = (re.sub(r"[ \t]+", " ", part).strip(" ") for part in raw_parts)
    parts = [part for part in trimmed if part]
    other_spellings = [*map(_bare_command, parts), *(_PREFIX_WORDS.sub("", part) for part in parts)]
    return MultiPartArgument(line, [*parts, "\0"] if is_opaque else parts, other_spellings)


def _bare_command(part: str) -> str:
    """Return the command that a part runs, without quotes, the program's folder, prefix words or wrapper programs."""
    text = re.sub(r"""['"\\]""", "", part)
    previous = ""
    while text != previous:
        previous = text
        text = re.sub(r"^[^\s=]*/", "", text)
        text = _WRAPPER_PROGRAM.sub("", _PREFIX_WORDS.sub("", text))
    return text


def possible_paths(line: str) -> list[str]:
    """Return whatever in a command line may be a path.

    That is its words, and their pieces as in `--file=PATH` and `HEAD:PATH`.
    """
    found = re.split(r"""[\s;&|<>()`'"=:@,]+""", line)
    with suppress(ValueError):  # A quotation is not closed.
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        found += lexer
    return list(dict.fromkeys(filter(None, found)))


def with_split_command(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a call's arguments as the rules should see them, with `command` split into its parts."""
    command = arguments.get("command")
    return {**arguments, "command": split_command_line(command)} if isinstance(command, str) else arguments
