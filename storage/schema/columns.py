"""Column types that behave the same on SQLite and PostgreSQL, and helpers that map records to rows."""

import dataclasses
import functools
import json
import re
import secrets
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_MAX_CACHED_CHARS = 200

# SQLite auto-increments a column only if it is declared as INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class SafeText(sa.TypeDecorator[str]):
    """A text column that accepts any Python string.

    NUL and lone surrogates, which the databases refuse, become U+FFFD.
    """

    impl = sa.Text
    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Any:
        return _storable


def _storable(value: str | None) -> str | None:
    if not value or (value.isascii() and "\x00" not in value):
        return value
    return _UNSTORABLE.sub("\ufffd", value)


class JsonColumn(sa.TypeDecorator[Any]):
    """A column that stores a small record or a tuple as JSON text. `shape` is the Python type of its values."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        return "[]" if value == () else to_json(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        if value == "[]":
            return ()
        parse = _parse_cached if len(value) < _MAX_CACHED_CHARS else _parse
        return parse(self.shape, value)


def _parse(shape: Any, value: str) -> Any:
    return _adapter(shape).validate_python(json.loads(value))


# A history names the same few people hundreds of times. Records are frozen, so they can be shared.
_parse_cached = functools.lru_cache(maxsize=1024)(_parse)


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def enum_column(states: type[StrEnum]) -> sa.Enum:
    """Return a column type that stores the values of an enum as plain text."""
    return sa.Enum(states, native_enum=False, length=16, values_callable=lambda _: [s.value for s in states])


def columns_of(record: Any, table: sa.Table) -> list[sa.Column[Any]]:
    """Return the table's columns in the order of the record's fields, so that `Record(*row)` works."""
    return [table.c[field.name] for field in dataclasses.fields(record)]


def values_of(record: Any) -> dict[str, Any]:
    """Return a record's fields by name. Unlike `dataclasses.asdict`, this leaves nested records as they are."""
    return {name: getattr(record, name) for name in _field_names(record.__class__)}


def values_without_id(record: Any) -> dict[str, Any]:
    """Return a record's fields without `id`, which the database assigns."""
    values = values_of(record)
    del values["id"]
    return values


@functools.cache
def _field_names(shape: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(shape))


to_json = json.JSONEncoder(default=values_of).encode


def new_id() -> str:
    return secrets.token_hex(8)
