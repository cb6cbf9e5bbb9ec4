"""Telemetry events: records of committed changes, for metrics and traces. The bot's behaviour never depends on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from storage.records import BillingScope, CallState, ModelUsage, Session, ToolCall, Turn


@dataclass(frozen=True, slots=True)
class ModelsUsed:
    """The token usage of one step or chore was stored."""

    payer: BillingScope
    used: Sequence[ModelUsage]


@dataclass(frozen=True, slots=True)
class ToolRan:
    """A tool finished running."""

    session_id: str
    call: ToolCall
    state: CallState
    began: float
    seconds: float


@dataclass(frozen=True, slots=True)
class CallSettled:
    """A tool call got its result, whether or not the tool ran."""

    tool: str
    """The name as the model wrote it, which may not be the name of any tool."""
    state: str


@dataclass(frozen=True, slots=True)
class PromptChanged:
    """A prompt for an approval or an answer was opened, voted on or closed."""

    event: str


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """A turn finished, failed or was stopped."""

    session: Session
    turn: Turn


@dataclass(frozen=True, slots=True)
class PostShown:
    """A post appeared on its platform for the first time."""

    account: str
    lag: float


@dataclass(frozen=True, slots=True)
class PostRefused:
    """A platform refused a post."""

    account: str


@dataclass(frozen=True, slots=True)
class WarningRaised:
    """A warning for the admins was raised."""

    subject: str


TelemetryEvent = (
    ModelsUsed | ToolRan | CallSettled | PromptChanged | TurnEnded | PostShown | PostRefused | WarningRaised
)
TelemetryObserver = Callable[[TelemetryEvent], None]
"""Receives each telemetry event. It runs on the event loop, so it must not block."""
