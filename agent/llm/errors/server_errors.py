"""The low-level errors of a request to a model server, and a parser for the many shapes of an error's body."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_MAX_MESSAGE_CHARS = 10_000


class ServerUnreachableError(Exception):
    """No connection to the server could be made, or the connection broke. The message is for the log."""


class UntrustedCertificateError(ServerUnreachableError):
    """The server's TLS certificate failed verification."""


class ErrorFrameError(Exception):
    """The server answered with status 200, and then reported an error in a frame of the stream."""

    def __init__(self, frame: object) -> None:
        self.frame = frame


class HttpStatusError(Exception):
    """The server answered with an error status. `message` has the server's words, which may quote the request."""

    def __init__(self, status: int, headers: Mapping[str, str], body: str) -> None:
        super().__init__(f"HTTP {status}")
        error_body = ProviderErrorBody.from_text(body)
        self.status = status
        self.headers = headers
        self.codes = error_body.codes
        self.message = " - ".join(filter(None, (f"Error code: {status}", error_body.message)))


@dataclass(frozen=True)
class ProviderErrorBody:
    """The message and the codes that a server gives in the body of an error."""

    message: str = ""
    codes: frozenset[str] = frozenset()
    """The error's `code` and its `type`, because servers differ in which of the two is specific."""

    @classmethod
    def from_text(cls, body: str) -> "ProviderErrorBody":
        try:
            return cls.from_json(json.loads(body))
        except RecursionError:
            return cls()
        except ValueError:
            # A gateway's HTML page says nothing about the request, and its markup could be mistaken for a hint.
            text = body[:_MAX_MESSAGE_CHARS].strip()
            return cls("" if text.startswith("<") else text)

    @classmethod
    def from_json(cls, value: object) -> "ProviderErrorBody":
        match value:
            case str():
                return cls(value[:_MAX_MESSAGE_CHARS])
            case [*errors]:  # Gemini wraps its one error in a list, and FastAPI has one error for each field.
                return _merge([cls.from_json(error) for error in errors[:10]])
            case {"loc": [*path], "msg": str(problem)}:  # FastAPI. Its `input` would only quote the request.
                return cls(f"{' '.join(map(str, path))}: {problem}")
            case {"error": error} if error and isinstance(error, dict):
                return cls.from_json(error)
            case dict():
                return cls._from_fields(value)
        return cls()

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any]) -> "ProviderErrorBody":
        codes = frozenset(str(fields[key]) for key in ("code", "type") if isinstance(fields.get(key), str | int))
        message = fields.get("message") or fields.get("error") or fields.get("detail")
        # OpenRouter's own message says only that the provider failed. The provider's message is in the metadata.
        metadata = fields.get("metadata")
        provider_message = metadata.get("raw") if isinstance(metadata, dict) else None
        return _merge([cls("", codes), cls.from_json(message), cls.from_json(provider_message)])


def _merge(bodies: list[ProviderErrorBody]) -> ProviderErrorBody:
    message = "; ".join(body.message for body in bodies if body.message)
    return ProviderErrorBody(message, frozenset(code for body in bodies for code in body.codes))
