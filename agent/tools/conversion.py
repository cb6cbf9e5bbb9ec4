"""Converts arguments of the wrong JSON type, such as "5" for an integer, where the tool's schema allows one reading.

Valid values are never changed.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from jsonschema import ValidationError
from jsonschema.protocols import Validator

MOST_ERRORS = 500
MOST_DEPTH = 6
"""How often a converted value may need converting itself, as with "5" inside a list that came as a string."""

_ALTERNATIVES = ("anyOf", "oneOf")
_NOTHING = (None, "", "null", "None")


def converted(value: Any, validator: Validator, depth: int = MOST_DEPTH) -> Any:
    """A copy with the wrong values replaced. Whatever has no single reading is left for the validator to report."""
    errors = list(islice(validator.iter_errors(value), MOST_ERRORS))
    if not (errors and depth):
        return value
    holder = [copy.deepcopy(value)]
    # The deepest go first, so that no path leads through a value that has been replaced.
    for error in sorted(errors, key=lambda each: -len(each.path)):
        *parents, key = 0, *error.path
        parent: Any = holder
        for step in parents:
            parent = parent[step]
        readings = _readings(error, validator, depth - 1)
        if len(readings) == 1:
            parent[key] = readings[0]
        elif isinstance(parent, dict) and error.instance in _NOTHING:
            parent.pop(key, None)  # If the schema requires the key, the validator says that it is missing.
    return holder[0]


def _readings(error: ValidationError, validator: Validator, depth: int) -> list[Any]:
    """The different valid values that the wrong one could stand for."""
    schema: Any = error.schema
    if error.validator in _ALTERNATIVES:
        branches = [validator.evolve(schema=branch) for branch in schema[error.validator]]
        found = [converted(error.instance, branch, depth) for branch in branches]
    elif error.validator in ("type", "enum", "const"):
        found = [
            converted(each, validator.evolve(schema=schema), depth) for each in _other_forms(error.instance, schema)
        ]
    else:
        return []
    valid = filter(validator.evolve(schema=schema).is_valid, found)
    return list({json.dumps(each, sort_keys=True): each for each in valid}.values())


def _other_forms(value: Any, schema: dict[str, Any]) -> Iterator[Any]:
    if isinstance(value, str):
        text = value.strip()
        choices = schema.get("enum", [schema.get("const")])
        yield from (each for each in choices if isinstance(each, str) and each.lower() == text.lower())
        if value in _NOTHING:
            yield from [None] if value else []
            return
        with suppress(ValueError, RecursionError):
            yield json.loads(text.lower() if text.lower() in ("true", "false") else text, strict=False)
        if "," in text or "\n" in text or text.startswith("["):
            return  # It may be several items or one.
    elif isinstance(value, int) and not isinstance(value, bool):
        yield str(value)  # Not a fraction, since 1.10 has become 1.1 by now.
    if value is not None and not isinstance(value, list):
        yield [value]
