"""Turns a log record into a line: with no secret, no message text unless asked, and nothing that a terminal obeys."""

import re
import sys
import textwrap
import traceback
from dataclasses import dataclass
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from agent.util.secret_redactor import REDACTED, SecretRedactor

PRIVATE_KEYS = ("text", "detail")
"""Log under these what people, or a model, may have written."""
_LABELLED_TOKEN = re.compile(r"(\bBearer +|[?&][\w-]*(?:token|key|secret|signature)=)[\w.~+/%=-]{8,}", re.IGNORECASE)
"""Finds the tokens that the config does not know, such as those from OAuth, Entra ID or a Matrix login."""


@dataclass(frozen=True)
class LogRedactor:
    scrub: SecretRedactor
    message_text: bool

    def __call__(self, _logger: object, _level: str, entry: EventDict) -> EventDict:
        if error := _error_in(entry.pop("exc_info", None)):
            # Ours are caught while a message is handled, and an exception likes to quote its input.
            whole = self.message_text or not entry["_from_structlog"]
            entry["exception"] = ("".join(traceback.format_exception(error)) if whole else _frames(error)).rstrip()
        hidden = ("_record", "_from_structlog", *(() if self.message_text else PRIVATE_KEYS))
        return {key: self._clean(value) for key, value in entry.items() if key not in hidden and value is not None}

    def _clean(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._clean(each) for each in value]
        if isinstance(value, int | float):
            return value
        return _LABELLED_TOKEN.sub(rf"\1{REDACTED}", self.scrub(str(value)))


def json_processors() -> list[Processor]:
    return [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]


def text_processors(*, colors: bool) -> list[Processor]:
    renderer = structlog.dev.ConsoleRenderer(colors=colors, sort_keys=False, pad_level=False)
    return [structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False), _inert, renderer]


def _inert(_logger: object, _level: str, entry: EventDict) -> EventDict:
    """Only a record's first line begins at the margin, so none can be forged."""
    lines = [f"  | {_visible(line)}" for key in ("stack", "exception") for line in _lines(entry.pop(key, ""))]
    entry = {key: _visible(value) if isinstance(value, str) else value for key, value in entry.items()}
    return entry | ({"exception": "\n".join(lines)} if lines else {})


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _visible(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _error_in(exc_info: Any) -> BaseException | None:
    found = sys.exception() if exc_info is True else exc_info[1] if isinstance(exc_info, tuple) else exc_info
    return found if isinstance(found, BaseException) else None


def _frames(error: BaseException, depth: int = 8) -> str:
    """Where it was raised and what led to it, without the exceptions' own words."""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    inner = [*([cause] if cause else []), *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    frames = "".join(traceback.format_tb(error.__traceback__))
    below = "".join(textwrap.indent(f"From: {_frames(each, depth - 1)}", "  ") for each in inner if depth)
    return f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}\n{below}"
