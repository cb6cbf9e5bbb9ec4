"""Parses and validates the arguments of the model's tool calls, before any rule is applied or any tool runs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Protocol

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from agent.tools.base import Tool
from agent.tools.type_conversion import convert_types

MAX_ARGUMENT_CHARS = 100_000


class UncheckedCall(Protocol):
    """A tool call as a model wrote it."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def arguments(self) -> str: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckedCall:
    """A tool call whose arguments have been validated, ready to be stored."""

    wire_id: str
    """The id that the model's server gave to the call."""
    tool: str
    arguments: str
    """Always a JSON object, because servers refuse a history that holds anything else."""
    fingerprint: str
    """A hash that is the same for all calls of this tool with these arguments."""
    problem: str | None
    """Why the call cannot be run, in words for the model. None if the call is valid."""
    waits: bool
    """Whether the call will wait for a person."""


def check_call(call: UncheckedCall, tools: Mapping[str, Tool], offered: Sequence[str]) -> CheckedCall:
    """Validate a call against its tool's schema. For an unknown tool, the problem suggests names from `offered`."""
    arguments: dict[str, Any] = {}
    try:
        arguments = _parse(call.arguments)
        if call.name in tools:
            arguments, problem = _validate(arguments, tools[call.name].parameters)
        else:
            problem = _describe_unknown_tool(call.name, offered)
    except (ValueError, RecursionError) as error:
        problem = f"The arguments can't be used ({error}). Send one complete JSON object."
    canonical = json.dumps([call.name, _normalise_numbers(arguments)], sort_keys=True)
    return CheckedCall(
        wire_id=call.id,
        tool=call.name,
        arguments=json.dumps(arguments, ensure_ascii=False),
        fingerprint=hashlib.sha256(canonical.encode()).hexdigest()[:32],
        problem=problem,
        waits=not problem and tools[call.name].waits,
    )


def _parse(text: str) -> dict[str, Any]:
    if len(text) > MAX_ARGUMENT_CHARS:
        raise ValueError(f"they are over {MAX_ARGUMENT_CHARS:,} characters")
    arguments = json.loads(text.strip() or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("they are not an object")
    _require_storable(arguments)
    return arguments


def _require_storable(arguments: dict[str, Any]) -> None:
    """Raise ValueError for NaN and lone surrogates. Python parses them, but they cannot be shown or stored as given."""
    json.dumps(_normalise_numbers(arguments), allow_nan=False, ensure_ascii=False).encode()


def _normalise_numbers(value: Any) -> Any:
    """Turn 5.0 into 5, so that a call cannot pass for a different one by how it spells a number."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case dict():
            return {key: _normalise_numbers(item) for key, item in value.items()}
        case list():
            return [_normalise_numbers(item) for item in value]
    return value


def _describe_unknown_tool(name: str, offered: Sequence[str]) -> str:
    nearest = get_close_matches(name, offered, n=3)
    return f"There is no tool {name!r}." + (f" The nearest: {', '.join(nearest)}." if nearest else "")


def _validate(given: dict[str, Any], schema: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the arguments converted to the schema's types, or else the given ones with what is wrong with them."""
    try:
        # An empty registry keeps a schema's $ref from being fetched over the network.
        validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
        known = schema.get("properties") or {}
        padded = {key for key in given if key not in known and key.strip() in known and key.strip() not in given}
        stripped = {key.strip() if key in padded else key: value for key, value in given.items()}
        arguments = convert_types(stripped, validator)
        error = best_match(validator.iter_errors(arguments))
    except Exception:
        return given, None  # The schema itself is broken, so the tool must check its own arguments.
    if error:
        return given, f"Invalid arguments at {error.json_path}: {error.message[:500]}"
    _require_storable(arguments)
    return arguments, None
