"""Turns a log record into a line without secrets, without message text unless wanted, and without terminal codes."""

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
"""The log keys for text that a person or a model may have written. They are dropped unless `log.message_text` is on."""
_LABELLED_TOKEN = re.compile(r"(\bBearer +|[?&][\w-]*(?:token|key|secret|signature)=)[\w.~+/%=-]{8,}", re.IGNORECASE)
"""Finds the tokens that the config does not know, such as those from OAuth, Entra ID or a Matrix login."""


@dataclass(frozen=True)
class LogRedactor:
    """A structlog processor that removes secrets and, unless `message_text` is set, what people have written."""

    scrub: SecretRedactor
    message_text: bool

    def __call__(self, _logger: object, _level: str, entry: EventDict) -> EventDict:
        if error := _exception_from(entry.pop("exc_info", None)):
            # The bot's own exceptions are caught while it handles a message, and often quote their input.
            keep_messages = self.message_text or not entry["_from_structlog"]
            entry["exception"] = (
                "".join(traceback.format_exception(error)) if keep_messages else _format_without_messages(error)
            ).rstrip()
        hidden = ("_record", "_from_structlog", *(() if self.message_text else PRIVATE_KEYS))
        return {key: self._redact(value) for key, value in entry.items() if key not in hidden and value is not None}

    def _redact(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._redact(item) for item in value]
        if isinstance(value, int | float):
            return value
        return _LABELLED_TOKEN.sub(rf"\1{REDACTED}", self.scrub(str(value)))


def json_processors() -> list[Processor]:
    return [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]


def text_processors(*, colors: bool) -> list[Processor]:
    renderer = structlog.dev.ConsoleRenderer(colors=colors, sort_keys=False, pad_level=False)
    return [structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False), _neutralise_for_terminal, renderer]


def _neutralise_for_terminal(_logger: object, _level: str, entry: EventDict) -> EventDict:
    """Escape control characters and indent tracebacks.

    Only a record's first line then starts at the margin, so no record can be forged.
    """
    lines = [
        f"  | {_escape_unprintable(line)}" for key in ("stack", "exception") for line in _lines(entry.pop(key, ""))
    ]
    entry = {key: _escape_unprintable(value) if isinstance(value, str) else value for key, value in entry.items()}
    return entry | ({"exception": "\n".join(lines)} if lines else {})


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _escape_unprintable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _exception_from(exc_info: Any) -> BaseException | None:
    if exc_info is True:
        return sys.exception()
    error = exc_info[1] if isinstance(exc_info, tuple) else exc_info
    return error if isinstance(error, BaseException) else None


def _format_without_messages(error: BaseException, depth: int = 8) -> str:
    """Format a traceback with its causes, but with only the exceptions' types and not their messages."""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    causes = [cause] if cause else []
    if isinstance(error, BaseExceptionGroup):
        causes += error.exceptions
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}\n"
    if depth:
        for inner in causes:
            text += textwrap.indent(f"From: {_format_without_messages(inner, depth - 1)}", "  ")
    return text
