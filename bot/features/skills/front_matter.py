"""Reads the front matter of a Markdown file, which people often write as lines of `key: text` and not as valid YAML."""

import re
from contextlib import suppress

_BLOCK = re.compile(r"\s*-{3,}[^\S\n]*\n(.*?)^(?:-{3,}|\.\.\.)[^\S\n]*$\n*", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[^\S\n]*:(?!//)", re.MULTILINE)
_COMMENT = re.compile(r"^#.*|\s#(?:[^\S\n].*)?$", re.MULTILINE)


def split_front_matter(text: str) -> tuple[str | None, str]:
    """Return the front matter, or None if there is none, and the rest of the text."""
    block = _BLOCK.match(text)
    return (block[1], text[block.end() :]) if block else (None, text)


def parse_text_fields(front_matter: str) -> dict[str, str]:
    """Return the top-level fields as text, with lower-case keys. A malformed field does not spoil the others."""
    yaml_fields = _parse_yaml(front_matter)
    fields = {key: value for key, value in yaml_fields.items() if isinstance(value, str)}
    _, *keys_and_values = _KEY.split(front_matter)
    for key, raw_value in zip(map(str.lower, keys_and_values[::2]), keys_and_values[1::2], strict=True):
        if yaml_fields and key not in yaml_fields:
            continue  # The line is inside a quoted text.
        # Only a quoted value or a block is left to YAML, which would cut a plain value at "#ops", or at a wrapped
        # line that has a colon.
        value = None
        if raw_value.lstrip().startswith(("'", '"', "|", ">")):
            value = fields.get(key) or _parse_yaml(f"value: {raw_value}").get("value")
        fields[key] = value if isinstance(value, str) and value else _parse_plain_text(raw_value)
    return {key: value.strip() for key, value in fields.items()}


def _parse_yaml(text: str) -> dict[str, object]:
    """Return the mapping that the text holds, or an empty one if it holds anything else."""
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        mapping = yaml.load(text, yaml.BaseLoader)  # This loader makes only strings, lists and dicts.
        if isinstance(mapping, dict):
            return {str(key).lower(): value for key, value in mapping.items()}
    return {}


def _parse_plain_text(raw_value: str) -> str:
    """Return a value's lines joined, without comments, enclosing quotes or a block indicator."""
    text = " ".join(_COMMENT.sub("", raw_value).split())
    if quoted := re.fullmatch(r"\"(.*)\"|'(.*)'", text):
        return quoted[1] or quoted[2] or ""
    return re.sub(r"^[|>][+-]?(?: |$)", "", text)
