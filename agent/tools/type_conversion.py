"""Converts arguments of the wrong JSON type, such as "5" for an integer, if the schema allows only one meaning.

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

MAX_ERRORS = 500
MAX_DEPTH = 6
"""How many times a converted value may itself need converting, as with "5" inside a list that came as a string."""

_UNION_KEYWORDS = ("anyOf", "oneOf")
_EMPTY_VALUES = (None, "", "null", "None")


def convert_types(value: Any, validator: Validator, depth: int = MAX_DEPTH) -> Any:
    """Return a copy with the invalid values converted. An ambiguous value is left for the validator to report."""
    errors = list(islice(validator.iter_errors(value), MAX_ERRORS))
    if not (errors and depth):
        return value
    root = [copy.deepcopy(value)]
    # The deepest errors go first, so that no path leads through a value that has been replaced.
    for error in sorted(errors, key=lambda error: -len(error.path)):
        *parent_keys, key = 0, *error.path
        parent: Any = root
        for parent_key in parent_keys:
            parent = parent[parent_key]
        candidates = _valid_candidates(error, validator, depth - 1)
        if len(candidates) == 1:
            parent[key] = candidates[0]
        elif isinstance(parent, dict) and error.instance in _EMPTY_VALUES:
            parent.pop(key, None)  # If the schema requires the key, the validator reports it as missing.
    return root[0]


def _valid_candidates(error: ValidationError, validator: Validator, depth: int) -> list[Any]:
    """Return the distinct valid values that the invalid value could stand for."""
    schema: Any = error.schema
    local_validator = validator.evolve(schema=schema)
    if error.validator in _UNION_KEYWORDS:
        branches = [validator.evolve(schema=branch) for branch in schema[error.validator]]
        candidates = [convert_types(error.instance, branch, depth) for branch in branches]
    elif error.validator in ("type", "enum", "const"):
        candidates = [convert_types(form, local_validator, depth) for form in _other_forms(error.instance, schema)]
    else:
        return []
    valid = filter(local_validator.is_valid, candidates)
    return list({json.dumps(candidate, sort_keys=True): candidate for candidate in valid}.values())


def _other_forms(value: Any, schema: dict[str, Any]) -> Iterator[Any]:
    """Yield what the model may have meant: an enum member, parsed JSON, a number as text, or a list of one item."""
    if isinstance(value, str):
        text = value.strip()
        choices = schema.get("enum", [schema.get("const")])
        yield from (choice for choice in choices if isinstance(choice, str) and choice.lower() == text.lower())
        if value in _EMPTY_VALUES:
            if value:
                yield None
            return
        with suppress(ValueError, RecursionError):
            yield json.loads(text.lower() if text.lower() in ("true", "false") else text, strict=False)
        if "," in text or "\n" in text or text.startswith("["):
            return  # The text may be several items or one, so it is not wrapped in a list.
    elif isinstance(value, int) and not isinstance(value, bool):
        yield str(value)  # Floats are not converted, because parsing has already turned 1.10 into 1.1.
    if value is not None and not isinstance(value, list):
        yield [value]
