"""Validates a workflow's input and its steps' outputs against their JSON Schemas."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import AfterValidator
from referencing import Registry
from referencing.exceptions import Unresolvable

from agent.util.formatting import one_line

_CODE_BLOCK = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL | re.IGNORECASE)
_STRAIGHTEN_QUOTES = str.maketrans("\u201c\u201d", '""')


class SchemaMismatchError(Exception):
    """A text is not JSON that fits the schema. The message says where and why."""


def _check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(schema)
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except (SchemaError, TypeError) as error:
        raise ValueError(f"this is no JSON Schema: {getattr(error, 'message', error)}") from None
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_check_schema)]


def extract_valid_json(text: str, schema: Mapping[str, Any]) -> str:
    """Return the JSON in `text`, without any code block around it. Raises `SchemaMismatchError`."""
    try:
        value = _parse(text.strip())
        # An empty registry keeps a $ref from being fetched over the network.
        validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
        if error := best_match(validator.iter_errors(value)):
            raise SchemaMismatchError(f"at {one_line(error.json_path, 100)}: {one_line(error.message, 300)}")
        return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise SchemaMismatchError(f"it is not JSON ({one_line(str(error), 100)})") from None
    except Unresolvable as error:
        raise SchemaMismatchError(f"the schema refers to {error.ref}, which is not in it") from None


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        blocks = _CODE_BLOCK.findall(text)
        inner = blocks[-1] if blocks else text.strip("`")
        # Chat clients curl the quotes that a person types.
        return json.loads(inner if '"' in inner else inner.translate(_STRAIGHTEN_QUOTES))
