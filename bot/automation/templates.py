"""Operators' Jinja templates, run in a sandbox on payloads that anyone may have written."""

import functools
import json
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agent.wording import one_line

VARIABLES = ("body", "headers", "event", "route")
MAX_CHARS = 2_000_000

_METHODS = ("items", "keys", "values", "get", "copy")
_URL = re.compile(r"https?://[^\s()\[\]<>`*|\\]+")
_MARKUP = re.compile(r"[\\`*\[\]~|]|<(?=[\w.+-]+[:@])|(?<![^\W_])_|_(?![^\W_])")


class TemplateError(Exception):
    pass


class _Missing(jinja2.ChainableUndefined):
    """It can be tested, compared and given a default, but not shown: a gap in a prompt would go unnoticed."""

    __slots__ = ()
    __str__ = __iter__ = jinja2.Undefined._fail_with_undefined_error


class _Markdown(str):
    """Text that the template's author vouches for."""


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, **options: Any) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, **options)
        self.filters["markdown"] = _Markdown
        self.filters["tojson"] = _as_json

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`body.items` and `alert.values` are the payload's own fields, and missing ones unless they are called."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        found = super().getattr(obj, attribute)
        return self.undefined(obj=obj, name=attribute) if isinstance(obj, dict) and attribute in _METHODS else found

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, jinja2.Undefined) and isinstance(table := function._undefined_obj, dict):
            name = function._undefined_name
            function = getattr(table, name) if name and name in _METHODS else function
        return super().call(context, function, *arguments, **keywords)


def _as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    return _as_json(value) if isinstance(value, dict | list | bool) else "" if value is None else value


def _as_text(value: Any) -> str:
    """In a post, what a payload holds stays text. A bare URL is left whole, so that it still works."""
    text = str(_plain(value))
    return text if isinstance(value, _Markdown) or _URL.fullmatch(text) else _MARKUP.sub(r"\\\g<0>", text)


_TEXT = _Sandbox(undefined=_Missing, finalize=_plain)
_POST = _Sandbox(undefined=_Missing, finalize=_as_text)
_FILTER = _Sandbox(undefined=jinja2.ChainableUndefined)


def checked(source: str) -> str:
    try:
        _template(_TEXT, source)
        unknown = meta.find_undeclared_variables(_TEXT.parse(source)) - {*VARIABLES, *_TEXT.globals}
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None
    if unknown:
        raise ValueError(f"there is no variable {min(unknown)!r}; there are {', '.join(VARIABLES)}")
    return source


def checked_filter(source: str) -> str:
    expression = source.strip().removeprefix("{{").removesuffix("}}").strip()
    checked(f"{{{{ ({expression}) }}}}")
    try:
        _expression(expression)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"write one expression, as in body.action == 'opened' ({error.message})") from None
    return expression


def render(key: str, source: str, variables: Mapping[str, Any], *, as_post: bool = False) -> str:
    pieces, size = [], 0
    with _blaming(key):
        for piece in _template(_POST if as_post else _TEXT, source).generate(variables):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARS:
                raise ValueError(f"it makes more than {MAX_CHARS:,} characters")
    return "".join(pieces).strip().encode(errors="replace").decode()


def passes(source: str, variables: Mapping[str, Any]) -> bool:
    with _blaming("filter"):
        return bool(_expression(source)(variables))


@functools.cache
def _template(sandbox: _Sandbox, source: str) -> jinja2.Template:
    return sandbox.from_string(source)


@functools.cache
def _expression(source: str) -> Callable[..., Any]:
    return _FILTER.compile_expression(source)


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        cause = re.sub(r"'dict object' has no attribute", "the payload has no field", str(error))
        cause = re.sub(r"'str object' has no attribute", "that is text, and has no field", cause)
        where = f"{key}, line {lines[-1]}" if lines else key
        raise TemplateError(f"{where}: {one_line(cause or type(error).__name__, 200)}") from None
