"""`UrlTemplate`: a custom tool's URL, which is checked when the config loads and filled in for each call."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from yarl import URL

from agent.tools.declared_parameters import DeclaredParameters, bad_value_error, config_error, expand_values
from agent.util.config_templates import ConfigTemplate, EnvVariable, ParameterValues, Placeholder, as_text

_KEY = ("url",)
_URL_SYNTAX = "%/:?@[]!$&'()*+,;="
# Some servers take a backslash for a slash, or drop what follows a semicolon.
_DOT_SEGMENT = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")


@dataclass(frozen=True)
class UrlTemplate:
    """A URL with placeholders in its path and its query values. Its fixed text is already percent-encoded."""

    origin: str
    path_segments: tuple[ConfigTemplate, ...]
    query_pairs: tuple[ConfigTemplate, ...]
    parameters: DeclaredParameters

    @classmethod
    def parse(cls, url: ConfigTemplate, parameters: DeclaredParameters) -> "UrlTemplate":
        """Split a URL into its parts. Raises a config error if a placeholder stands where it would not be safe."""
        base, _, query = _percent_encode(url).partition("?")
        scheme, _, rest = base.partition("://")
        host, _, path = rest.partition("/")
        template = cls(
            origin=_parse_origin(scheme, host),
            path_segments=tuple(ConfigTemplate.parse(segment) for segment in path.split("/")),
            query_pairs=tuple(ConfigTemplate.parse(pair) for pair in query.split("&") if pair),
            parameters=parameters,
        )
        template._check_path()
        if re.search(r"%[0-9A-Fa-f]?\{", base + query):
            raise config_error(_KEY, "a % would take a value for its own digits; write %25 for the sign")
        template._check_query()
        return template

    def _check_path(self) -> None:
        for segment in self.path_segments:
            for name in segment.placeholder_names:
                if self.parameters[name].is_optional_or_list:
                    raise config_error(
                        _KEY, f"the path needs exactly one value of {{{name}}}; make it no list, or give it a default"
                    )

    def _check_query(self) -> None:
        for pair in self.query_pairs:
            key, _, value = pair.outline.partition("=")
            if "\0" in key:
                raise config_error(_KEY, "a placeholder can't name a key of the query; write it as in ?key={name}")
            for name in pair.placeholder_names:
                if self.parameters[name].is_optional_or_list and value != "\0":
                    raise config_error(
                        _KEY, f"{{{name}}} is optional or a list, so it must stand alone, as in ?key={{{name}}}"
                    )

    def fill(self, values: ParameterValues) -> URL:
        """Return the URL for a call. A query pair is left out for a missing value, and repeated for a list."""
        path = "/".join(self._fill_segment(segment, values) for segment in self.path_segments)
        query = "&".join(
            _fill_quoted(pair, pair_values)
            for pair in self.query_pairs
            for pair_values in expand_values(pair.placeholder_names, values)
        )
        return URL(f"{self.origin}/{path}?{query}" if query else f"{self.origin}/{path}", encoded=True)

    def _fill_segment(self, segment: ConfigTemplate, values: ParameterValues) -> str:
        text = _fill_quoted(segment, values)
        for name in segment.placeholder_names:
            value = as_text(values[name])
            parameter = self.parameters[name]
            # The segment may be decoded twice: by a proxy, and then by the server.
            if not value or _DOT_SEGMENT.search(unquote(unquote(text))):
                raise bad_value_error(name, "a part of a path can't be empty, . or ..")
            # Many servers decode %2F before they choose a route.
            if re.search(r"[/\\]", unquote(value)) and parameter.is_free_text and not parameter.pattern:
                raise bad_value_error(name, "a part of a path can't hold a slash")
        return text


def _percent_encode(url: ConfigTemplate) -> str:
    """Return the URL with its fixed text encoded, so that the only braces left are those of placeholders."""
    text = ""
    for part in url.parts:
        match part:
            case Placeholder(name):
                text += f"{{{name}}}"
            case EnvVariable(_, value):
                text += quote(value, safe="" if "?" in text else _URL_SYNTAX, errors="surrogateescape")
            case _ if "#" in part:
                raise config_error(_KEY, "what follows a # is never sent; remove it, or write %23")
            case _:
                text += quote(part, safe=_URL_SYNTAX)
    return text


def _parse_origin(scheme: str, host: str) -> str:
    if "{" in host or "{" in scheme.partition("/")[0]:
        raise config_error(_KEY, "a placeholder can't be in the scheme, host or port; put it after a / or a ?")
    if "@" in host:
        raise config_error(_KEY, 'can\'t hold a user or a password; use headers = { Authorization = "Basic ${NAME}" }')
    try:
        if scheme.lower() in ("http", "https") and not re.search(r"\s", unquote(host)):
            return str(URL(f"{scheme}://{unquote(host)}").origin())
    except ValueError:
        pass
    raise config_error(_KEY, "must be a URL that begins with http:// or https:// and a valid host and port")


def _fill_quoted(template: ConfigTemplate, values: ParameterValues) -> str:
    return template.fill({name: quote(as_text(values[name]), safe="") for name in template.placeholder_names})
