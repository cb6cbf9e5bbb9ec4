"""Tool parameters that are declared in TOML: their settings, their JSON Schema, and their values in a call.

Custom tools and WebAssembly modules both use them.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, ValidationError, model_validator

from agent.tools.base import ToolError
from agent.util.config_templates import ConfigPath, ParameterValues

_TEXT_KEYS = {"enum", "pattern", "min_length", "max_length"}
_NUMBER_KEYS = {"enum", "minimum", "maximum"}
_KEYS_BY_TYPE = {
    "string": _TEXT_KEYS,
    "list": {*_TEXT_KEYS, "max_items"},
    "integer": _NUMBER_KEYS,
    "number": _NUMBER_KEYS,
}


def config_error(key: ConfigPath, text: str) -> ValidationError:
    """Return an error for a pydantic validator to raise, which is then reported under `key` within its model."""
    error: Any = {"type": "value_error", "loc": key, "input": None, "ctx": {"error": text}}
    return ValidationError.from_exception_data("tool", [error])


class DeclaredParameter(BaseModel, extra="forbid", frozen=True):
    """One parameter of a tool: its type, its default, and the constraints on its values."""

    type: Literal["string", "integer", "number", "boolean", "list"] = "string"
    description: str | None = None
    default: Any = None
    optional: bool = False
    enum: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None
    pattern: str | None = None
    minimum: FiniteFloat | None = None
    maximum: FiniteFloat | None = None
    min_length: NonNegativeInt | None = None
    max_length: NonNegativeInt | None = None
    max_items: int = Field(default=100, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, written: object) -> object:
        if not isinstance(written, str | dict):
            raise ValueError('must be a type, as in "string", or a table, as in { type = "string", optional = true }')
        return {"type": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _check_constraints(self) -> Self:
        keys_of_other_types = set().union(*_KEYS_BY_TYPE.values()) - _KEYS_BY_TYPE.get(self.type, set())
        if unused_keys := self.model_fields_set & keys_of_other_types:
            raise config_error((min(unused_keys),), f"would have no effect with the type {self.type}; remove it")
        for key, low, high in (
            ("minimum", self.minimum, self.maximum),
            ("min_length", self.min_length, self.max_length),
        ):
            if low is not None and high is not None and low > high:
                raise config_error((key,), "is above the upper bound; swap the two")
        try:
            for pattern in filter(None, (self.pattern, self._item_schema.get("pattern"))):
                re.compile(pattern)
        except re.error as error:
            raise config_error(("pattern",), f"this is no regular expression: {error.msg}") from None
        samples = [("enum", self._item_schema, choice) for choice in self.enum or ()]
        if self.default is not None:
            samples.append(("default", self.json_schema, self.default))
        for key, schema, value in samples:
            for problem in Draft202012Validator(schema).iter_errors(value):
                raise config_error((key,), f"{problem.message}; change it, or the parameter")
        return self

    @property
    def may_be_missing(self) -> bool:
        return self.optional and self.default is None

    @property
    def is_optional_or_list(self) -> bool:
        """Whether a call may have no value for the parameter, or several."""
        return self.type == "list" or self.may_be_missing

    @property
    def is_free_text(self) -> bool:
        """Whether the model chooses the text, and is not held to an enum, a number or a boolean."""
        return self.type in ("string", "list") and not self.enum

    @property
    def json_schema(self) -> dict[str, Any]:
        schema = self._item_schema
        if self.type == "list":
            schema = {"type": "array", "items": schema, "maxItems": self.max_items}
        return schema | _without_nones(description=self.description, default=self.default)

    @property
    def _item_schema(self) -> dict[str, Any]:
        return _without_nones(
            type="string" if self.type == "list" else self.type,
            enum=self.enum and list(self.enum),
            pattern=f"^(?:{self.pattern})$" if self.pattern else None,
            minimum=self.minimum,
            maximum=self.maximum,
            minLength=self.min_length,
            maxLength=self.max_length,
        )


DeclaredParameters = Mapping[str, DeclaredParameter]


def arguments_schema(parameters: DeclaredParameters) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: parameter.json_schema for name, parameter in parameters.items()},
        "required": [
            name for name, parameter in parameters.items() if not parameter.optional and parameter.default is None
        ],
        "additionalProperties": False,
    }


def resolve_arguments(arguments: Mapping[str, Any], parameters: DeclaredParameters) -> dict[str, Any]:
    """Return a call's arguments with the defaults filled in, or raise `ToolError`.

    They are validated again, because a reload may have narrowed the parameters since the call was first checked.
    """
    for problem in Draft202012Validator(arguments_schema(parameters)).iter_errors(dict(arguments)):
        raise ToolError(f"Invalid arguments at {problem.json_path}: {problem.message[:500]}")
    values = _without_nones(**{name: arguments.get(name, parameter.default) for name, parameter in parameters.items()})
    for name, value in values.items():
        # The schema's pattern is not enough, since `$` also matches before a final line break.
        pattern = parameters[name].pattern
        if pattern and not all(re.fullmatch(pattern, item) for item in _as_list(value)):
            raise bad_value_error(name, f"it must match {pattern}")
    return values


def expand_values(names: Iterable[str], values: ParameterValues) -> list[ParameterValues]:
    """Return one set of values for each use of a template with these placeholders.

    A missing value gives no use, a single value gives one, and a list gives one for each item.
    """
    uses = [values]
    for name in dict.fromkeys(names):
        uses = [{**use, name: item} for use in uses for item in _as_list(values.get(name, []))]
    return uses


def bad_value_error(name: str, cause: str) -> ToolError:
    return ToolError(f"Not run: the value of {name} can't be used, because {cause}.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _without_nones(**keys: Any) -> dict[str, Any]:
    """Drop the keys whose value is None, and turn a float such as 5.0 into 5.

    A schema accepts 5.0 as an integer, but a server or a program may not.
    """
    whole = {key: int(value) for key, value in keys.items() if isinstance(value, float) and value.is_integer()}
    return {key: value for key, value in keys.items() if value is not None} | whole
