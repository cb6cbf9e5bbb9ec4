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
from agent.tools.conversion import converted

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
        if call.name in tools:
            arguments, problem = _fitted(arguments, tools[call.name].parameters)
        else:
            problem = _no_such_tool(call.name, offered)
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
    return _storable(arguments)


def _storable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Python reads NaN and lone surrogates, which could be neither shown nor stored as they were given."""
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


def _no_such_tool(name: str, offered: Sequence[str]) -> str:
    near = get_close_matches(name, offered, n=3)
    return f"There is no tool {name!r}." + (f" The nearest: {', '.join(near)}." if near else "")


def _fitted(given: dict[str, Any], schema: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The arguments as the schema wants them, and what is still wrong with them."""
    try:
        # An empty registry keeps a schema's $ref from being fetched over the network.
        validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
        known = schema.get("properties") or {}
        stray = {key for key in given if key not in known and key.strip() in known and key.strip() not in given}
        arguments = converted({key.strip() if key in stray else key: value for key, value in given.items()}, validator)
        error = best_match(validator.iter_errors(arguments))
    except Exception:
        return given, None  # The schema itself is broken, so the tool has the last word.
    if error:
        return given, f"Invalid arguments at {error.json_path}: {error.message[:500]}"
    return _storable(arguments), None
