"""Takes a command line apart, so that a rule for one command does not stretch to whatever is chained to it."""

import re

from agent.permissions.matching import Compound

_TOKEN = re.compile(
    r"""
      (?P<plain> '[^']*' | "(?:[^"\\$`]|\\.)*" | \\[^\n] | (?<=[ \t])2>&1(?![^\s;&|]) | [^;&|\n'"\\$`<>()\#{}] )
    | (?P<joint> &&|\|\||[;&|\n] )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)


def compound(line: str) -> Compound:
    """Substitution, redirection, groups and comments can hide any command, so they add a part that only `*` fits."""
    parts, marks = [""], []
    for token in _TOKEN.finditer(line):
        if token["plain"]:
            parts[-1] += token["plain"]
        else:
            parts.append("")
            marks += [token["other"]] * bool(token["other"])
    spaced = (re.sub(r"[ \t]+", " ", part).strip(" ") for part in parts)
    return Compound(line, [*filter(None, spaced), *["\0"] * bool(marks)])
