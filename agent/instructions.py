"""The variables in an operator's instructions."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from agent.wording import one_line

VARIABLES = ("date", "place", "person")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def variables_in(text: str) -> set[str]:
    return set(_VARIABLE.findall(text))


def _check(text: str) -> str:
    if unknown := variables_in(text) - set(VARIABLES):
        raise ValueError(f"there is no variable {min(unknown)!r}; there are {', '.join(VARIABLES)}")
    return text


Instructions = Annotated[str, AfterValidator(_check)]


def filled(text: str, values: Mapping[str, str]) -> str:
    """People choose their own names, so a value is kept short and to one line."""
    return _VARIABLE.sub(lambda match: one_line(values[match[1]], 40), text)
