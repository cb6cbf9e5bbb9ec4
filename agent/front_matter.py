"""Reads the front matter of a Markdown file, which people often write as lines of `key: text` and not as valid YAML."""

import re
from contextlib import suppress

_BLOCK = re.compile(r"\s*-{3,}[^\S\n]*\n(.*?)^(?:-{3,}|\.\.\.)[^\S\n]*$\n*", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[^\S\n]*:(?!//)", re.MULTILINE)
_COMMENT = re.compile(r"^#.*|\s#(?:[^\S\n].*)?$", re.MULTILINE)


def split_front_matter(text: str) -> tuple[str | None, str]:
    """The front matter, or None if there is none, and the rest of the text."""
    block = _BLOCK.match(text)
    return (block[1], text[block.end() :]) if block else (None, text)


def text_fields(front: str) -> dict[str, str]:
    """The top-level fields as text, under their keys in lower case. A malformed field costs no other field."""
    whole = _as_yaml(front)
    fields = {key: value for key, value in whole.items() if isinstance(value, str)}
    _, *keys_and_values = _KEY.split(front)
    for key, written in zip(map(str.lower, keys_and_values[::2]), keys_and_values[1::2], strict=True):
        if whole and key not in whole:
            continue  # The line is inside a quoted text.
        # YAML would cut a plain value at "#ops", or at a wrapped line that has a colon.
        is_marked = written.lstrip().startswith(("'", '"', "|", ">"))
        value = (fields.get(key) or _as_yaml(f"value: {written}").get("value")) if is_marked else None
        fields[key] = value if isinstance(value, str) and value else _as_plain_text(written)
    return {key: value.strip() for key, value in fields.items()}


def _as_yaml(text: str) -> dict[str, object]:
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(table := yaml.load(text, yaml.BaseLoader), dict):  # It makes only text, lists and tables.
            return {str(key).lower(): value for key, value in table.items()}
    return {}


def _as_plain_text(written: str) -> str:
    """A value's lines joined, without comments, enclosing quotes or a block's mark."""
    text = " ".join(_COMMENT.sub("", written).split())
    if quoted := re.fullmatch(r"\"(.*)\"|'(.*)'", text):
        return quoted[1] or quoted[2] or ""
    return re.sub(r"^[|>][+-]?(?: |$)", "", text)
