"""Checks what the model asked for before anything is judged or run."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from agent.models.contract import RawCall
from agent.tools.contract import Tool

MAX_ARGUMENT_CHARS = 100_000


@dataclass(frozen=True, slots=True)
class CheckedCall:
    wire_id: str
    tool: str
    arguments: str
    """Always a JSON object, because servers refuse a history with anything else."""
    fingerprint: str
    problem: str | None
    waits: bool


def check(call: RawCall, tools: Mapping[str, Tool], offered: Sequence[str]) -> CheckedCall:
    arguments: dict[str, Any] = {}
    try:
        arguments = _parse(call.arguments)
        problem = _problem(call.name, arguments, tools, offered)
    except (ValueError, RecursionError) as error:
        problem = f"The arguments can't be used ({error}). Send one complete JSON object."
    text = json.dumps(arguments, ensure_ascii=False)
    same = json.dumps([call.name, _whole_numbers(arguments)], sort_keys=True)
    waits = not problem and tools[call.name].waits
    return CheckedCall(call.id, call.name, text, hashlib.sha256(same.encode()).hexdigest()[:32], problem, waits)


def _parse(text: str) -> dict[str, Any]:
    if len(text) > MAX_ARGUMENT_CHARS:
        raise ValueError(f"they are over {MAX_ARGUMENT_CHARS:,} characters")
    arguments = json.loads(text.strip() or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("they are not an object")
    # Python reads NaN and lone surrogates, which could be neither shown nor stored as they were given.
    json.dumps(_whole_numbers(arguments), allow_nan=False, ensure_ascii=False).encode()
    return arguments


def _whole_numbers(value: Any) -> Any:
    """5.0 as 5, so that one call can't pass for another by its spelling."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case dict():
            return {key: _whole_numbers(item) for key, item in value.items()}
        case list():
            return [_whole_numbers(item) for item in value]
    return value


def _problem(name: str, arguments: dict[str, Any], tools: Mapping[str, Tool], offered: Sequence[str]) -> str | None:
    if name not in tools:
        near = get_close_matches(name, offered, n=3)
        return f"There is no tool {name!r}." + (f" The nearest: {', '.join(near)}." if near else "")
    schema = tools[name].parameters
    try:
        # An empty registry keeps a schema's $ref from being fetched over the network.
        validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
        error = best_match(validator.iter_errors(arguments))
    except Exception:
        return None  # The schema itself is broken, so the tool has the last word.
    return f"Invalid arguments at {error.json_path}: {error.message[:500]}" if error else None
