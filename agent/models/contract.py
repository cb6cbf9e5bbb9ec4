"""What the turn asks of a model, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from agent.tools.contract import Tool
from storage.records import Call, Message


@dataclass(frozen=True, slots=True)
class Entry:
    """A message of the history, with the calls that it made and their results."""

    message: Message
    calls: Sequence[Call] = ()


@dataclass(frozen=True, slots=True)
class Request:
    instructions: str
    history: Sequence[Entry]
    tools: Sequence[Tool]
    must_answer: bool = False
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """The history's images that are to be shown, by their keys."""


@dataclass(frozen=True, slots=True)
class RawCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Answer:
    model: str
    text: str
    calls: Sequence[RawCall] = ()
    truncated: bool = False


class ModelError(Exception):
    """A model gave no answer. The message is shown in the thread, so it holds none of the server's words."""

    def __init__(self, message: str, *, detail: str = "", passing: bool = False, wait: float | None = None) -> None:
        super().__init__(message)
        self.detail = detail
        self.passing = passing
        self.wait = wait


class Deltas(Protocol):
    """Takes an answer's text as it streams."""

    def add(self, text: str) -> None: ...

    def clear(self) -> None: ...


class Model(Protocol):
    @property
    def label(self) -> str: ...

    async def answer(self, request: Request, deltas: Deltas) -> Answer: ...
