"""Reads the text of a .env file, and adds variables to it."""

import io
import re
from collections.abc import Mapping

from dotenv import dotenv_values

from bot.config.file_editor import FileContentError


def parse_variables(text: str) -> dict[str, str]:
    """Return the variables that the text of a .env file sets."""
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def append_variables(text: str, secrets: Mapping[str, str]) -> str:
    """Return the text with a line added for each secret that it does not hold yet, and check that they read back."""
    before = parse_variables(text)
    lines = [f"{name}={_quoted(value)}" for name, value in secrets.items() if before.get(name) != value]
    new_text = append_lines(text, lines)
    if parse_variables(new_text) != {**before, **secrets}:
        raise FileContentError("the secrets would not read back as they are; look for an unclosed quote")
    return new_text


def append_lines(text: str, lines: list[str]) -> str:
    """Return the text with these lines at its end, using the line ending that it already has."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if lines and text and not text.endswith("\n"):
        text += newline
    return text + "".join(line + newline for line in lines)


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.+/=:@\\-]+", value):
        return value
    return '"' + value.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}) + '"'
