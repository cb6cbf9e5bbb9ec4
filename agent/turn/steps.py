"""The steps of a turn, which are the slow work between two commits, and the outcomes with which they end.

A step is only data. The commit before it chooses it, `StepExecutor` carries it out, and the commit after it stores
its outcome.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from agent.context.history import SessionHistory
from agent.context.sizes import ContextWindow
from agent.context.utility_model import UtilityModel
from agent.hooks.base import HookTurnInfo
from agent.hooks.executor import HookVeto, turn_origin
from agent.llm.base import Model, ModelAnswer, ModelRequest, TemporaryFault, UsageTracker
from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.profiles.registry import Agent
from agent.tools.arguments import CheckedCall
from agent.tools.base import Tool
from agent.tools.execution import ToolResult
from agent.turn.approval_gate import AllowedCall
from agent.turn.draft import ReplyDraft
from agent.turn.services import TurnServices
from storage.records import Origin, Session, ToolCall, Turn


@dataclass
class StepRecord:
    """What a step used, and what it learned about its session. The next commit stores it, however the step ends."""

    usage: UsageTracker
    _: KW_ONLY
    deletions: int = 0
    """The session's count of deletions when the step began."""
    origin: Origin = ()
    """The origin of whatever the step's model or runner writes."""
    session_updates: dict[str, float] = field(default_factory=dict)
    """New values for fields of the session, such as the measured `bytes_per_token`."""
    omitted_messages: bool = False
    """Whether earlier messages were left out of the model's request, with no summary in their place."""
    history_is_crowded: bool = False
    """Whether the history is worth summarising before the next turn."""

    def update_session(self, **fields: float) -> None:
        self.session_updates |= fields


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    """The turn that a step belongs to, as the commit before the step left it."""

    services: TurnServices
    session: Session
    turn: Turn
    agent: Agent
    draft: ReplyDraft
    record: StepRecord

    @property
    def hook_origin(self) -> HookTurnInfo:
        return turn_origin(self.session, self.turn)


# Steps


@dataclass(frozen=True, kw_only=True)
class ModelStep:
    """The step that calls the model."""

    model: Model
    utility_model: UtilityModel
    """Summarises the history if it does not fit the window."""
    request: ModelRequest
    """The request without its history, which is added once it has been made to fit."""
    history: SessionHistory
    window: ContextWindow
    tools: Mapping[str, Tool]
    """All of the agent's tools. Those that are not offered are included, so a call to one is denied under its rule."""
    always_offer_read_more: bool
    """Whether `read_attachment` is offered even while nothing in the history is truncated."""


@dataclass(frozen=True)
class HookStep:
    """The step that runs the `BeforeTool` hooks on allowed calls, just before those calls are started."""

    calls: Sequence[ToolCall]


@dataclass(frozen=True)
class ToolStep:
    """The step that runs a batch of tool calls: either several reads at once, or one write."""

    batch: Sequence[AllowedCall]
    utility_model: UtilityModel | None
    """The model that the tools may use. None if a budget is used up."""
    started_at: float = field(default_factory=time.monotonic)
    """When the calls were marked as started, by the monotonic clock. This process owned the session at that time."""


@dataclass(frozen=True)
class WaitForToolsStep:
    """The step that waits for the agent's tool sources, such as MCP servers, to finish connecting."""


@dataclass(frozen=True)
class PlaceCheckStep:
    """The step that asks the platform whether outsiders can read the place, before an internal source is used."""


Step = ModelStep | HookStep | ToolStep | WaitForToolsStep | PlaceCheckStep


# Outcomes


@dataclass(frozen=True)
class SessionClaimed:
    """Takes the place of an outcome in the first commit, when the session has just been picked up."""


@dataclass(frozen=True)
class ModelAnswered:
    """The outcome of a model call that succeeded."""

    answer: ModelAnswer
    calls: Sequence[CheckedCall]


@dataclass(frozen=True)
class ModelInterrupted:
    """The outcome of a model call that was cancelled, as by `!stop` or `!now`."""

    text: str
    """What the model had streamed by then."""


@dataclass(frozen=True)
class ModelUnavailable:
    """The outcome of a model call that no model answered, when one may answer later."""

    fault: TemporaryFault
    cause: str
    retry_after: float | None
    """The pause in seconds that the server asked for."""
    broke_off: bool
    """Whether a model had begun to write."""


@dataclass(frozen=True)
class HooksRan:
    """The outcome of a `HookStep`. It holds for the next commit only."""

    vetoes: Mapping[int, HookVeto | None]
    """For the id of each call that the hooks saw, their veto or None."""


@dataclass(frozen=True)
class ToolsRan:
    """The outcome of a `ToolStep`. Every call has a result, even if the step was interrupted."""

    results: Mapping[ToolCall, ToolResult]
    streamed_text: str = ""
    """The part of the turn's answer that a nested agent streamed from inside its call."""


@dataclass(frozen=True)
class PlaceChecked:
    """The outcome of a `PlaceCheckStep`."""

    outsiders: OutsiderPresence


@dataclass(frozen=True)
class NothingToStore:
    """The outcome of a step that only waited, or whose work was cancelled or discarded. The turn just continues."""


@dataclass(frozen=True)
class StepFailed:
    """The outcome of a step that failed for good, which fails the turn."""

    cause: str


StepOutcome = (
    SessionClaimed
    | ModelAnswered
    | ModelInterrupted
    | ModelUnavailable
    | HooksRan
    | ToolsRan
    | PlaceChecked
    | NothingToStore
    | StepFailed
)
