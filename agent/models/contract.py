"""What is asked of a model, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Protocol

from agent import wording
from agent.models.settings import Parameters
from agent.tools.contract import Tool
from storage.records import Call, Message, Payer, Replay, Usage


@dataclass(frozen=True, slots=True)
class Entry:
    """A message of the history, with the calls that it made and their results."""

    message: Message
    calls: Sequence[Call] = ()


@dataclass(frozen=True, slots=True)
class Tab:
    """Whose calls these are, and what they have used. Whoever opens it stores it, however the calls end."""

    payer: Payer
    background: bool = False
    """Whether no person is waiting for them."""
    yields: bool = False
    """Whether a call gives up its slot to a person who would have to wait, and begins again later."""
    used: list[Usage] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Request:
    instructions: str
    history: Sequence[Entry]
    tools: Sequence[Tool]
    tab: Tab
    purpose: str = "turn"
    lead: str = ""
    """What stands for the messages before the history. It is user text, as some servers take one system message."""
    parameters: Parameters = field(default_factory=Parameters)
    must_answer: bool = False
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """The history's images that are to be shown, by their keys."""
    tokens: int = 0
    """An estimate of its size."""
    reminder: str = ""
    """A note after the history, for a model whose last answer could not be used."""
    can_wait: bool = False
    """Whether the caller tries again later by itself, so that no long pause should be spent in memory."""
    has_waited: bool = False
    """Whether this is such a later try. Each model is then asked only once."""

    @property
    def tool_names(self) -> set[str]:
        """The tools that the model may try to call: those on offer, and those that it sees in the history."""
        return {tool.name for tool in self.tools} | {call.tool for entry in self.history for call in entry.calls}

    @property
    def closing_note(self) -> str:
        """What the model is told after the history."""
        return wording.paragraphs(self.reminder, wording.ANSWER_NOW if self.must_answer else "")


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
    cut: str = ""
    """Why it ended early, in words for people."""
    replay: Replay | None = None
    input_tokens: int | None = None
    """As the server counted them."""
    had_call_in_text: bool = False
    """Whether a tool call was found in the text, and removed from it."""


class Fault(StrEnum):
    """Why a model gave no answer, where another try may succeed."""

    DOWN = auto()
    STALLED = auto()
    RATE_LIMITED = auto()
    CROWDED = auto()
    """A rate limit that was met while other calls were running. Fewer calls at once may be enough."""
    BAD_OUTPUT = auto()
    """The server answered, but with nothing of use. A quick retry may help, and waiting does not."""


class ModelError(Exception):
    """A model gave no answer. The message is shown in the thread, so it holds none of the server's words."""

    def __init__(
        self, message: str, *, detail: str = "", fault: Fault | None = None, wait: float | None = None
    ) -> None:
        """`fault` is None for a permanent error. `wait` is the pause in seconds that the server asked for."""
        super().__init__(message)
        self.detail = detail
        self.fault = fault
        self.wait = wait

    @property
    def is_outage(self) -> bool:
        """Whether the same request is likely to work some time later."""
        return self.fault not in (None, Fault.BAD_OUTPUT)


class Overflow(ModelError):
    """The request is larger than the model's window."""

    def __init__(self, window: int | None, detail: str = "") -> None:
        super().__init__("This is too long for the model, even shortened. `!new` starts afresh.", detail=detail)
        self.window = window


class Deltas(Protocol):
    """Takes an answer's text as it streams."""

    def add(self, text: str) -> None: ...

    def clear(self) -> None: ...


class Unshown:
    """For an answer that nobody watches."""

    def add(self, text: str) -> None:
        pass

    def clear(self) -> None:
        pass


class Model(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def window(self) -> int | None:
        """In tokens, if it is known."""

    async def answer(self, request: Request, deltas: Deltas) -> Answer: ...
