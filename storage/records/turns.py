"""Turns, their calls, and the chores that they leave."""

from dataclasses import dataclass
from enum import StrEnum, auto

from storage.records.origins import Origin
from storage.records.people import Person


class TurnState(StrEnum):
    RUNNING = auto()
    PARKED = auto()
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Outage:
    """A time in which a turn gets no answer from its models, and keeps trying."""

    since: float
    broken_answers: int = 0
    """How many tries failed after the model had begun to write. Each of those may have been paid for."""


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    session_id: str
    authors: tuple[Person, ...]
    """The requester, then everyone who steered."""
    reply: str
    """The marker of the post that the turn is writing."""
    started_at: float
    reply_text: str = ""
    state: TurnState = TurnState.RUNNING
    rounds: int = 0
    recoveries: int = 0
    stopped_by: Person | None = None
    ended_at: float | None = None
    quiet: bool = False
    """Whether it posts no reply, and leaves its result to whatever began it. Its prompts are still posted."""
    agent: str = ""
    """Set if it is not the session's, whose choices then do not apply."""
    lingers: bool = False
    """Whether it has answered, and waits for its subagents' reports to answer again."""
    result: str = ""
    """Its answer, without what it said on the way. For a turn that failed, the cause."""
    cut: str = ""
    """Why its answer is not whole, if it is not."""
    uninvited: bool = False
    """Whether nobody has addressed it, so that it shows no drafts and may stay silent."""
    caveats: tuple[tuple[str, str], ...] = ()
    """What its answer must end by admitting, each under a key."""
    outage: Outage | None = None
    """Set while the turn waits for a model."""
    told_of_outage: bool = False
    """Whether the thread has been told of such a wait. It is told once in a turn."""

    @property
    def requester(self) -> Person:
        return self.authors[0]


class CallState(StrEnum):
    PENDING = auto()
    STARTED = auto()
    WAITING = auto()
    DONE = auto()
    FAILED = auto()
    DENIED = auto()
    SKIPPED = auto()
    LOOPED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Call:
    id: int
    turn_id: str
    message_id: int
    wire_id: str
    tool: str
    arguments: str
    fingerprint: str
    read_only: bool
    reply: str
    state: CallState
    result: str
    rule: str = ""
    """The rules under which it ran, or was refused."""
    origin: Origin = ()
    """Who may see the arguments and the result."""

    @property
    def open(self) -> bool:
        return self.state in (CallState.PENDING, CallState.STARTED, CallState.WAITING)


class ChoreKind(StrEnum):
    TITLE = auto()
    FOLLOW_UPS = auto()
    TIDY = auto()
    """Make room in a history that is getting long."""
    COMPACT = auto()
    """Summarise it now, as a person has asked."""


@dataclass(frozen=True, slots=True)
class Chore:
    """Work for a model that no answer waits for."""

    session_id: str
    kind: ChoreKind
    person: Person
    turn_id: str = ""
