"""The steps of a turn that take time, and so happen between two commits, and how each can end."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agent.context.history import History
from agent.context.sizes import Window
from agent.draft import Draft
from agent.hooks.contract import TurnOrigin
from agent.hooks.running import Hooks
from agent.journal import Journal
from agent.models.contract import Answer, Fault, Model, Request, Tab
from agent.outlet import Outlet
from agent.permissions.cautions import Outsiders
from agent.permissions.gate import Gate, Runnable
from agent.permissions.paging import Pager
from agent.permissions.visibility import Visibility
from agent.settings import AgentSettings
from agent.situation import PlaceDetails
from agent.tasks import Tasks
from agent.tools.arguments import CheckedCall
from agent.tools.contract import Tool
from agent.tools.running import Result
from agent.tools.toolbox import Toolbox
from storage.records import Call, Origin, Session, Turn


@dataclass
class Notes:
    """What a step has to have stored however it ends: what it used, and what it learned of its session."""

    tab: Tab
    deletions: int = 0
    """The session's count of deletions when the step began."""
    origin: Origin = ()
    """The origin of what the step's model or runner writes."""
    learned: dict[str, float] = field(default_factory=dict)
    left_out: bool = False
    """Whether earlier messages were left out for the model, with no summary in their place."""
    crowded: bool = False
    """Whether the history is worth a summary before the next turn."""

    def learn(self, **fields: float) -> None:
        self.learned |= fields


@dataclass(frozen=True)
class Think:
    model: Model
    request: Request
    """With no history yet."""
    history: History
    window: Window
    tools: Mapping[str, Tool]
    """With those that are not on offer, so that a call to one is denied under its rule."""
    may_read_on: bool
    """Whether the tool that reads on is offered even while nothing is cut short."""
    tasks: Tasks
    hooks: Hooks
    origin: TurnOrigin
    find_place_details: Callable[[Session], Awaitable[PlaceDetails]] | None
    draft: Draft
    notes: Notes


@dataclass(frozen=True)
class Vet:
    """Puts calls to the hooks, just before they are started."""

    calls: Sequence[Call]
    hooks: Hooks
    origin: TurnOrigin
    draft: Draft
    notes: Notes


@dataclass(frozen=True)
class RunCalls:
    batch: Sequence[Runnable]
    session: Session
    turn: Turn
    settings: AgentSettings
    max_chars: int
    tasks: Tasks | None
    """None if a budget is used up."""
    hooks: Hooks
    pager: Pager
    draft: Draft
    notes: Notes
    reopen: Callable[[Outlet], tuple[Journal, Gate]]
    """For a commit from inside a call, by the config of that moment."""
    redact: Callable[[str], str]
    visibility: Visibility
    cleared_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class AwaitTools:
    toolbox: Toolbox
    draft: Draft
    notes: Notes


@dataclass(frozen=True)
class CheckPlace:
    """Asks the platform whether outsiders can read the session's place, before an internal source is used."""

    look_up: Callable[[Session], Awaitable[Outsiders | None]]
    draft: Draft
    notes: Notes


Step = Think | Vet | RunCalls | AwaitTools | CheckPlace


@dataclass(frozen=True)
class Claimed:
    """Not the end of a step: the session was just picked up."""


@dataclass(frozen=True)
class Answered:
    answer: Answer
    calls: Sequence[CheckedCall]


@dataclass(frozen=True)
class Interrupted:
    """The model's stream was cancelled after this much text."""

    text: str


@dataclass(frozen=True)
class Vetted:
    vetoes: Mapping[int, tuple[str, str] | None]
    """For each call's id, the hook that vetoes it and why, or None. That holds for the next commit alone."""


@dataclass(frozen=True)
class Ran:
    results: Mapping[Call, Result]
    said: str = ""
    """What the calls have streamed of the answer."""


@dataclass(frozen=True)
class Waited:
    pass


@dataclass(frozen=True)
class PlaceChecked:
    outsiders: Outsiders


@dataclass(frozen=True)
class Delayed:
    """No model answered, but one may answer later."""

    fault: Fault
    cause: str
    wait: float | None
    """The pause in seconds that the server asked for."""
    broke_off: bool
    """Whether a model had begun to write."""


@dataclass(frozen=True)
class Failed:
    cause: str


Outcome = Claimed | Answered | Interrupted | Vetted | Ran | Waited | PlaceChecked | Delayed | Failed
