"""Renders a route's Jinja templates and evaluates its filter.

They run in a sandbox, because anyone may have written the payload.
"""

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

from agent.util.formatting import one_line

VARIABLES = ("body", "headers", "event", "route")
MAX_CHARS = 2_000_000

_DICT_METHODS = ("items", "keys", "values", "get", "copy")
_URL = re.compile(r"https?://[^\s()\[\]<>`*|\\]+")
_MARKUP = re.compile(r"[\\`*\[\]~|]|<(?=[\w.+-]+[:@])|(?<![^\W_])_|_(?![^\W_])")


class WebhookTemplateError(Exception):
    """A template or a filter failed on a payload. The message names the config key, the line and the cause."""


class _MissingField(jinja2.ChainableUndefined):
    """A field that the payload lacks.

    It can be tested, compared and given a default. Showing it fails, because a gap in a prompt would go unnoticed.
    """

    __slots__ = ()
    __str__ = __iter__ = jinja2.Undefined._fail_with_undefined_error


class _TrustedMarkdown(str):
    """The result of the `markdown` filter: text that the template's author trusts, so that it is not escaped."""


class _Sandbox(ImmutableSandboxedEnvironment):
    """A Jinja sandbox in which a payload's fields take precedence over the methods of a dict."""

    def __init__(self, **options: Any) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, **options)
        self.filters["markdown"] = _TrustedMarkdown
        self.filters["tojson"] = _as_json

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Read `body.items` or `alert.values` as a field of the payload, which may be missing, and not as a method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        found = super().getattr(obj, attribute)
        return (
            self.undefined(obj=obj, name=attribute) if isinstance(obj, dict) and attribute in _DICT_METHODS else found
        )

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Let `body.items()` call the dict's method after all, if the payload has no field of that name."""
        if isinstance(function, jinja2.Undefined) and isinstance(function._undefined_obj, dict):
            name = function._undefined_name
            if name and name in _DICT_METHODS:
                function = getattr(function._undefined_obj, name)
        return super().call(context, function, *arguments, **keywords)


def _as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)


def _format_value(value: Any) -> Any:
    """Show lists, dicts and booleans as JSON and null as nothing, where Jinja would use Python's spelling."""
    if value is None:
        return ""
    return _as_json(value) if isinstance(value, dict | list | bool) else value


def _format_and_escape(value: Any) -> str:
    """Escape the Markdown in a payload's value for a post. A bare URL is left whole, so that it still works."""
    text = str(_format_value(value))
    return text if isinstance(value, _TrustedMarkdown) or _URL.fullmatch(text) else _MARKUP.sub(r"\\\g<0>", text)


_TEXT_SANDBOX = _Sandbox(undefined=_MissingField, finalize=_format_value)
_POST_SANDBOX = _Sandbox(undefined=_MissingField, finalize=_format_and_escape)
_FILTER_SANDBOX = _Sandbox(undefined=jinja2.ChainableUndefined)


def validate_template(source: str) -> str:
    """Return the source, or raise `ValueError` if it has a syntax error or uses an unknown variable."""
    try:
        _compile_template(_TEXT_SANDBOX, source)
        unknown = meta.find_undeclared_variables(_TEXT_SANDBOX.parse(source)) - {*VARIABLES, *_TEXT_SANDBOX.globals}
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None
    if unknown:
        raise ValueError(f"there is no variable {min(unknown)!r}; there are {', '.join(VARIABLES)}")
    return source


def validate_filter(source: str) -> str:
    """Return a filter's expression without any `{{ }}` around it, or raise `ValueError`."""
    expression = source.strip().removeprefix("{{").removesuffix("}}").strip()
    validate_template(f"{{{{ ({expression}) }}}}")
    try:
        _compile_expression(expression)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"write one expression, as in body.action == 'opened' ({error.message})") from None
    return expression


def render(key: str, source: str, variables: Mapping[str, Any], *, as_post: bool = False) -> str:
    """Render the template of the config key `key`. With `as_post`, the payload's values are escaped."""
    pieces = []
    size = 0
    with _explain_errors(key):
        for piece in _compile_template(_POST_SANDBOX if as_post else _TEXT_SANDBOX, source).generate(variables):
            pieces.append(piece)
            size += len(piece)
            if size > MAX_CHARS:
                raise ValueError(f"it makes more than {MAX_CHARS:,} characters")
    return "".join(pieces).strip().encode(errors="replace").decode()


def evaluate_filter(source: str, variables: Mapping[str, Any]) -> bool:
    with _explain_errors("filter"):
        return bool(_compile_expression(source)(variables))


@functools.cache
def _compile_template(sandbox: _Sandbox, source: str) -> jinja2.Template:
    return sandbox.from_string(source)


@functools.cache
def _compile_expression(source: str) -> Callable[..., Any]:
    return _FILTER_SANDBOX.compile_expression(source)


@contextmanager
def _explain_errors(key: str) -> Iterator[None]:
    """Turn any failure into a `WebhookTemplateError` that speaks of the payload, and not of Python's objects."""
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        cause = re.sub(r"'dict object' has no attribute", "the payload has no field", str(error))
        cause = re.sub(r"'str object' has no attribute", "that is text, and has no field", cause)
        where = f"{key}, line {lines[-1]}" if lines else key
        raise WebhookTemplateError(f"{where}: {one_line(cause or type(error).__name__, 200)}") from None
