"""Reads what a server says is wrong, in whichever of the usual shapes it says it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

_MOST_CHARS = 10_000


class Unreachable(Exception):
    """No connection to the server could be made, or the connection broke. The message is for the log."""


class Untrusted(Unreachable):
    """The server's TLS certificate was refused."""


class ErrorFrame(Exception):
    """The server reported an error after its 200."""

    def __init__(self, frame: object) -> None:
        self.frame = frame


class StatusError(Exception):
    """The server's answer was no success. Its `message` may quote the request."""

    def __init__(self, status: int, headers: Mapping[str, str], body: str) -> None:
        super().__init__(f"HTTP {status}")
        complaint = Complaint.in_body(body)
        self.status, self.headers, self.codes = status, headers, complaint.codes
        self.message = " - ".join(filter(None, (f"Error code: {status}", complaint.message)))


@dataclass(frozen=True)
class Complaint:
    message: str = ""
    codes: frozenset[str] = frozenset()
    """Its code and its type, since servers put the telling one in either."""

    @classmethod
    def in_body(cls, body: str) -> "Complaint":
        try:
            return cls.of(json.loads(body))
        except RecursionError:
            return cls()
        except ValueError:
            # A gateway's page says nothing of the request, and its markup could pass for a hint.
            text = body[:_MOST_CHARS].strip()
            return cls("" if text.startswith("<") else text)

    @classmethod
    def of(cls, said: object) -> "Complaint":
        match said:
            case str():
                return cls(said[:_MOST_CHARS])
            case [*several]:  # Gemini wraps its one in a list, and FastAPI has one for each field.
                return _joined([cls.of(each) for each in several[:10]])
            case {"loc": [*path], "msg": str(problem)}:  # Its `input` would only quote the request.
                return cls(f"{' '.join(map(str, path))}: {problem}")
            case {"error": error} if error and isinstance(error, dict):
                return cls.of(error)
            case dict():
                codes = frozenset(str(each) for key in ("code", "type") if isinstance(each := said.get(key), str | int))
                # OpenRouter's own message is only that the provider has one.
                passed_on = metadata.get("raw") if isinstance(metadata := said.get("metadata"), dict) else None
                texts = (said.get("message") or said.get("error") or said.get("detail"), passed_on)
                return _joined([cls("", codes), *map(cls.of, texts)])
        return cls()


def _joined(complaints: list[Complaint]) -> Complaint:
    message = "; ".join(each.message for each in complaints if each.message)
    return Complaint(message, frozenset(code for each in complaints for code in each.codes))
