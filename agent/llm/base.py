"""The `Model` interface, with its request, its answer and its errors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum, auto
from typing import Protocol

from agent.llm.settings import ModelParameters
from agent.tools.base import Tool
from agent.util import formatting, model_texts
from storage.records import BillingScope, Message, ModelUsage, ProviderState, ToolCall


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    """A message in a session's history, with the tool calls that it made and their results."""

    message: Message
    calls: Sequence[ToolCall] = ()
    truncated: bool = False
    """Whether the message's text or a result was cut to fit the model's window."""


@dataclass(frozen=True, slots=True)
class UsageTracker:
    """Collects the token usage of model calls for one payer. Its creator must save it, even if a call fails."""

    payer: BillingScope
    background: bool = False
    """True if no person is waiting for these calls."""
    yields: bool = False
    """True if a call gives up its slot to a person who would otherwise wait. The call starts again later."""
    records: list[ModelUsage] = field(default_factory=list)
    """One record for each attempt, whether it succeeded or not."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """Everything that a model needs to write its next answer, in a form that is independent of the API."""

    instructions: str
    history: Sequence[HistoryEntry]
    tools: Sequence[Tool]
    usage_tracker: UsageTracker
    _: KW_ONLY
    purpose: str = "turn"
    """What the call is for, such as "turn" or "summary". It is stored with the usage."""
    lead: str = ""
    """Text that replaces the messages before `history`, such as their summary.

    It is sent as a user message, because some servers accept only one system message.
    """
    parameters: ModelParameters = field(default_factory=ModelParameters)
    must_answer: bool = False
    """True if the model may not call any more tools."""
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """The images in the history that the model is to see, by blob key."""
    tokens: int = 0
    """The estimated size of the request."""
    reminder: str = ""
    """A note that follows the history, for a model whose last answer could not be used."""
    can_wait: bool = False
    """True if the caller retries later by itself, so that `FallbackModel` should not sleep for long."""
    has_waited: bool = False
    """True if this request is such a later retry. Each model is then asked only once."""

    @property
    def tool_names(self) -> set[str]:
        """The tools that the model may try to call: those on offer, and those that it sees in the history."""
        offered = {tool.name for tool in self.tools}
        return offered | {call.tool for entry in self.history for call in entry.calls}

    @property
    def closing_note(self) -> str:
        """The text that is sent after the history, if there is any."""
        return formatting.paragraphs(self.reminder, model_texts.ANSWER_NOW if self.must_answer else "")


@dataclass(frozen=True, slots=True)
class RawToolCall:
    """A tool call as the model wrote it. Neither its name nor its arguments have been checked."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """The result of one successful model call: text, tool calls, or both."""

    model: str
    text: str
    calls: Sequence[RawToolCall] = ()
    _: KW_ONLY
    cut: str = ""
    """A sentence for people that says why the answer ended early. It is empty if the answer is complete."""
    replay: ProviderState | None = None
    """Data that the server wants back in later requests, such as the model's reasoning."""
    input_tokens: int | None = None
    """The size of the request, as the server counted it."""
    had_call_in_text: bool = False
    """True if the model wrote a tool call into its text. That call has been removed from `text`."""


class TemporaryFault(StrEnum):
    """The reason why a model call failed, for failures that a retry may fix."""

    DOWN = auto()
    STALLED = auto()
    RATE_LIMITED = auto()
    CROWDED = auto()
    """A rate limit that was hit while other calls were running. Making fewer calls at once may be enough."""
    BAD_OUTPUT = auto()
    """The server answered, but with nothing usable. A quick retry may help, but waiting does not."""


class ModelError(Exception):
    """A model call failed.

    The message is shown in the thread, so it never quotes the server. The server's own words are in `detail`.
    """

    def __init__(
        self, message: str, *, detail: str = "", fault: TemporaryFault | None = None, wait: float | None = None
    ) -> None:
        """`fault` is None for a permanent error. `wait` is the pause in seconds that the server asked for."""
        super().__init__(message)
        self.detail = detail
        self.fault = fault
        self.wait = wait

    @property
    def is_outage(self) -> bool:
        """Whether the same request is likely to work some time later."""
        return self.fault not in (None, TemporaryFault.BAD_OUTPUT)


class ContextOverflowError(ModelError):
    """The request is larger than the model's context window. `window` is that window in tokens, if it is known."""

    def __init__(self, window: int | None, detail: str = "") -> None:
        super().__init__("This is too long for the model, even shortened. `!new` starts afresh.", detail=detail)
        self.window = window


class TextSink(Protocol):
    """Receives the text of an answer while it streams."""

    def add(self, text: str) -> None:
        """Append the next piece of text."""

    def clear(self) -> None:
        """Discard the text so far, because the answer starts again."""


class NullSink:
    """A `TextSink` that discards the text, for an answer that nobody watches."""

    def add(self, text: str) -> None:
        pass

    def clear(self) -> None:
        pass


class Model(Protocol):
    """Anything that answers a `ModelRequest`: a real model with its fallbacks, the demo, or an adapter."""

    @property
    def label(self) -> str:
        """The model's name, as people see it."""

    @property
    def window(self) -> int | None:
        """The size of the context window in tokens, if it is known."""

    async def answer(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        """Return the next answer, and stream its text to `sink`. Raises `ModelError`."""
