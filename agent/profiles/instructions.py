"""The variables that an operator can use in instructions: `{{date}}`, `{{place}}` and `{{person}}`."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from agent.util.formatting import one_line

VARIABLES = ("date", "place", "person")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def variables_in(text: str) -> set[str]:
    return set(_VARIABLE.findall(text))


def _check_variables(text: str) -> str:
    if unknown := variables_in(text) - set(VARIABLES):
        raise ValueError(f"there is no variable {min(unknown)!r}; there are {', '.join(VARIABLES)}")
    return text


Instructions = Annotated[str, AfterValidator(_check_variables)]


def fill_variables(text: str, values: Mapping[str, str]) -> str:
    """Replace the variables in a text. People choose their own names, so each value is cut to one short line."""
    return _VARIABLE.sub(lambda match: one_line(values[match[1]], 40), text)
