"""Rewrites a tool's JSON schema into a form that every model server accepts.

A single schema that a server refuses would fail every request that offers the tool.
"""

from typing import Any
from weakref import WeakKeyDictionary

from agent.llm.apis.base import Json
from agent.tools.base import Tool

_SCHEMA_TABLE_KEYS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMA_KEYS = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_BRANCH_KEYS = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_TOP_LEVEL = (*_BRANCH_KEYS, "enum", "const", "not")
_NOT_BLANK_PATTERN = r"\S"
_BOUND_SENTENCES = {
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {} items.",
    "maxItems": "At most {} items.",
}
_MAX_BOUND = 500

_DECLARATIONS: WeakKeyDictionary[Tool, Json] = WeakKeyDictionary()


def tool_declaration(tool: Tool) -> Json:
    """Return the tool's name, description and rewritten schema. Arguments are still checked against the original."""
    declaration = _DECLARATIONS.get(tool)
    if declaration is None:
        schema = _flatten_top_level(_repair(dict(tool.parameters)))
        declaration = {"name": tool.name, "description": tool.description, "parameters": schema}
        _DECLARATIONS[tool] = declaration
    return declaration


def _flatten_top_level(schema: Json) -> Json:
    """Replace top-level alternatives by optional properties. MCP allows such alternatives, and OpenAI does not."""
    own_properties = schema.get("properties", {})
    properties = dict(own_properties)
    branches = [branch for key in _BRANCH_KEYS for branch in schema.get(key, ())]
    for branch in branches:
        for name, shape in _flatten_top_level(_resolve_reference(branch, schema))["properties"].items():
            if name not in own_properties:
                earlier_shape = properties.get(name, shape)
                properties[name] = shape if earlier_shape == shape else {"anyOf": [earlier_shape, shape]}
    accepted = {key: value for key, value in schema.items() if key not in _REFUSED_AT_TOP_LEVEL}
    return accepted | {"type": "object", "properties": properties}


def _resolve_reference(branch: Json | bool, root: Json) -> Json:
    """Return the schema that the branch's `$ref` points to, or else the branch itself."""
    if not isinstance(branch, dict):
        return {}
    table, _, name = str(branch.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(table, {}).get(name) if table in _SCHEMA_TABLE_KEYS else None
    return target if isinstance(target, dict) else branch


def _repair(schema: Any) -> Any:
    """Return a copy of the schema without its malformed parts, and with `items` for every array."""
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    repaired: Json = {}
    for key, value in schema.items():
        if key in _SCHEMA_TABLE_KEYS:
            if isinstance(value, dict):
                repaired[key] = {name: _repair(subschema) for name, subschema in value.items()}
        elif key in (*_BRANCH_KEYS, "prefixItems"):
            if isinstance(value, list) and value:
                repaired[key] = [_repair(subschema) for subschema in value]
        elif key in _SUBSCHEMA_KEYS:
            # Older drafts of JSON Schema write a tuple as a list of items.
            repaired[key] = _repair({"anyOf": value} if isinstance(value, list) else value)
        elif key != "required" or isinstance(value, list):
            repaired[key] = value
    types = repaired.get("type")
    if "array" in (types if isinstance(types, list) else [types]):
        repaired.setdefault("items", {})
    _move_limits_to_description(repaired)
    return repaired


def _move_limits_to_description(schema: Json) -> None:
    """Replace patterns and large bounds by sentences.

    llama.cpp and LM Studio compile the schema into a grammar, and fail on many patterns and on large bounds.
    """
    sentences = []
    pattern = schema.pop("pattern", None)
    if pattern and pattern != _NOT_BLANK_PATTERN:
        sentences.append(f"Must match the regular expression {pattern}")
    for key, sentence in _BOUND_SENTENCES.items():
        bound = schema.get(key)
        if isinstance(bound, int | float) and bound > _MAX_BOUND:
            sentences.append(sentence.format(schema.pop(key)))
    if sentences:
        schema["description"] = " ".join([str(schema.get("description", "")), *sentences]).strip()
