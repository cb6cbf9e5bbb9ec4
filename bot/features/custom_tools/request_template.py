"""`RequestTemplate`: a custom tool's HTTP request, which is checked with the config and filled in for each call."""

import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from yarl import URL

from agent.tools.declared_parameters import bad_value_error, config_error
from agent.util.config_templates import NAME_PATTERN, ConfigPath, ConfigTemplate, ParameterValues, Placeholder, as_text
from bot.features.custom_tools.url_template import UrlTemplate

METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
_DEFAULT_HEADERS = {"user-agent": "Threadhand"}


@dataclass(frozen=True)
class FilledRequest:
    """The HTTP request of one call, ready to be sent."""

    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None


@dataclass(frozen=True)
class RequestTemplate:
    """An HTTP request with placeholders in its URL, its headers and its JSON body."""

    method: str
    url: UrlTemplate
    headers: Mapping[str, ConfigTemplate]
    body: Any
    """The JSON body with a template in place of each string, or None if the request has no body."""

    def check(self) -> None:
        """Raise a config error for a body or a header that can't be sent, or that lets a value choose the host."""
        if self.body is not None and self.method not in (*METHODS_WITH_BODY, "DELETE"):
            raise config_error(("body",), f'a {self.method} has none; set method = "POST"')
        for name, value in self.headers.items():
            key = ("headers", name)
            text = value.outline
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise config_error(key, "this is no name for a header; use letters, digits and -")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise config_error(key, "follows from the body; remove it")
            if name.lower() in ("host", "x-forwarded-host", "forwarded") and value.placeholder_names:
                raise config_error(key, "a placeholder can't choose the host; write it out")
            if (
                name.lower() == "content-type"
                and self.body is not None
                and (value.placeholder_names or "json" not in text)
            ):
                raise config_error(key, "the body is always JSON; remove this")
            if not text.replace("\0", "").isprintable():
                raise config_error(key, "can't hold a line break or a control character; remove it")

    def fill(self, values: ParameterValues) -> FilledRequest:
        """Return the request for a call. A header or a key of the body whose value is missing is left out."""
        defaults = _DEFAULT_HEADERS | ({} if self.body is None else {"content-type": "application/json"})
        declared_names = {name.lower() for name in self.headers}
        headers = {name: value for name, value in defaults.items() if name not in declared_names}
        for name, template in self.headers.items():
            if _has_values(template, values):
                headers[name] = _fill_header(name, template, values)
        body = None if self.body is None else json.dumps(_fill_json(self.body, values)).encode()
        return FilledRequest(self.method, self.url.fill(values), headers, body)


def parse_body(written: object, key: ConfigPath = ()) -> Any:
    """Return the `body` of the config with child string parsed as a template. `key` is the path within the body."""
    match written:
        case dict():
            for name in filter(re.compile(rf"\{{{NAME_PATTERN}\}}").search, written):
                raise config_error((*key, name), "a placeholder can't be a key; make it the value of one")
            return {name: parse_body(child, (*key, name)) for name, child in written.items()}
        case list():
            return [parse_body(child, (*key, index)) for index, child in enumerate(written)]
        case _ if not key:
            raise ValueError('must be a table or a list, which is sent as JSON, as in { text = "{name}" }')
        case int() | float() if math.isfinite(written):
            return written
    try:
        return ConfigTemplate.parse(written)
    except ValueError as error:
        raise config_error(key, str(error)) from None


def default_body(names: Collection[str]) -> dict[str, ConfigTemplate] | None:
    """Return the body of a tool that declares none: an object with one key for child of these parameters."""
    return {name: ConfigTemplate((Placeholder(name),)) for name in names} or None


def _has_values(node: object, values: ParameterValues) -> bool:
    return not isinstance(node, ConfigTemplate) or all(name in values for name in node.placeholder_names)


def _fill_header(header: str, template: ConfigTemplate, values: ParameterValues) -> str:
    for name in template.placeholder_names:
        value = as_text(values[name])
        if not value.isprintable() or value != value.strip():
            raise bad_value_error(
                name, "a header can't hold a line break or a control character, or a space at either end"
            )
        if header.lower() == "cookie" and re.search(r'[;,"\\ ]', value):
            raise bad_value_error(name, "a cookie can't hold a space, a comma, a semicolon, a quote or a backslash")
    return template.fill(values)


def _fill_json(node: Any, values: ParameterValues) -> Any:
    match node:
        case dict():
            return {key: _fill_json(child, values) for key, child in node.items() if _has_values(child, values)}
        case list():
            return [_fill_json(child, values) for child in node]
        case ConfigTemplate():
            return values[node.placeholder_names[0]] if node.is_single_placeholder else node.fill(values)
    return node
