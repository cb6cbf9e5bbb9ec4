"""Tools as model servers take them. A single schema that a server refuses would fail every request."""

from typing import Any
from weakref import WeakKeyDictionary

from agent.models.wire import Json
from agent.tools.contract import Tool

_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_BRANCHES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = (*_BRANCHES, "enum", "const", "not")
_NOT_BLANK = r"\S"
_BOUNDS = {
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {} items.",
    "maxItems": "At most {} items.",
}
_LARGEST_BOUND = 500

_DECLARED: WeakKeyDictionary[Tool, Json] = WeakKeyDictionary()


def declared(tool: Tool) -> Json:
    """With a copy of its schema. Arguments are still checked against the original."""
    if (known := _DECLARED.get(tool)) is None:
        schema = _flat(_repaired(dict(tool.parameters)))
        known = _DECLARED[tool] = {"name": tool.name, "description": tool.description, "parameters": schema}
    return known


def _flat(schema: Json) -> Json:
    """MCP allows alternatives at the top, and OpenAI does not. What they name is offered as optional."""
    properties = dict(schema.get("properties", {}))
    for branch in (each for key in _BRANCHES for each in schema.get(key, ())):
        for name, shape in _flat(_followed(branch, schema))["properties"].items():
            if name not in schema.get("properties", {}):
                known = properties.get(name, shape)
                properties[name] = shape if known == shape else {"anyOf": [known, shape]}
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    return kept | {"type": "object", "properties": properties}


def _followed(branch: Json | bool, root: Json) -> Json:
    if not isinstance(branch, dict):
        return {}
    table, _, name = str(branch.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(table, {}).get(name) if table in _TABLES else None
    return target if isinstance(target, dict) else branch


def _repaired(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    copy: Json = {}
    for key, value in schema.items():
        if key in _TABLES:
            if isinstance(value, dict):
                copy[key] = {name: _repaired(each) for name, each in value.items()}
        elif key in (*_BRANCHES, "prefixItems"):
            if isinstance(value, list) and value:
                copy[key] = [_repaired(each) for each in value]
        elif key in ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"):
            # A list of items is how older drafts wrote a tuple.
            copy[key] = _repaired({"anyOf": value} if isinstance(value, list) else value)
        elif key != "required" or isinstance(value, list):
            copy[key] = value
    kinds = copy.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]):
        copy.setdefault("items", {})
    return _with_limits_in_words(copy)


def _with_limits_in_words(schema: Json) -> Json:
    """llama.cpp and LM Studio make a grammar of the schema, and fail on many patterns and on large bounds."""
    notes = []
    if (pattern := schema.pop("pattern", None)) and pattern != _NOT_BLANK:
        notes.append(f"Must match the regular expression {pattern}")
    for key, words in _BOUNDS.items():
        if isinstance(bound := schema.get(key), int | float) and bound > _LARGEST_BOUND:
            notes.append(words.format(schema.pop(key)))
    if notes:
        schema["description"] = " ".join([str(schema.get("description", "")), *notes]).strip()
    return schema
