"""Records of turns, their tool calls, and the background chores that they leave behind."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from storage.records.origins import Origin
from storage.records.people import Person


class TurnState(StrEnum):
    """Whether a turn is running or is parked until something wakes it, and otherwise how it ended."""

    RUNNING = auto()
    PARKED = auto()
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class ModelOutage:
    """A period in which a turn gets no answer from its models and keeps retrying."""

    since: float
    broken_answers: int = 0
    """How many attempts failed after the model had started to write. Each of those may have been billed."""


@dataclass(frozen=True, slots=True)
class Turn:
    """The agent's work on one request, from the first model call to the final answer."""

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
    """Whether the turn posts no reply and leaves its result to whatever started it. Its prompts are still posted."""
    agent: str = ""
    """The agent, if it differs from the session's. The session's overrides then do not apply."""
    lingers: bool = False
    """Whether the turn has answered, and waits for its subagents' reports in order to answer again."""
    result: str = ""
    """The final answer, without the text written between tool calls. For a failed turn, the cause."""
    cut: str = ""
    """Why the answer is incomplete. Empty if it is complete."""
    uninvited: bool = False
    """Whether nobody addressed the bot. The turn then shows no drafts and may stay silent."""
    caveats: tuple[tuple[str, str], ...] = ()
    """The (key, text) pairs of the shortcomings that the answer must admit at its end."""
    outage: ModelOutage | None = None
    """Set while the turn waits for a model."""
    told_of_outage: bool = False
    """Whether the thread has been told that the turn waits for a model. It is told once in a turn."""

    @property
    def requester(self) -> Person:
        return self.authors[0]


class CallState(StrEnum):
    """Whether a tool call is still open, and otherwise how it ended."""

    PENDING = auto()
    STARTED = auto()
    WAITING = auto()
    DONE = auto()
    FAILED = auto()
    DENIED = auto()
    SKIPPED = auto()
    LOOPED = auto()
    """The call was not run, because the model kept repeating it."""
    UNKNOWN = auto()
    """The call was interrupted, and may or may not have had its effect."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultFacts:
    """What the bot's own code needs to know about a tool's result.

    A result's text is written for the model and may be reworded, so code reads these facts and never parses the text.
    """

    names: tuple[str, ...] = ()
    """What the call found or created: a search's URLs or tools, or the name of a subagent, a job or a conversation."""
    cause: str = ""
    """Why the call failed, was cut off or stopped early."""
    found_nothing: bool = False
    """Whether the call was a search of the team's documents that found no match."""
    truncated: bool = False
    """Whether the text is only the beginning and the end of the whole result."""

    def limited_to(self, text: str) -> "ResultFacts":
        """Drop the names and the cause that the result's text no longer contains.

        Redaction, hooks and deletions take content out of a text, and the facts must not keep that content.
        """
        names = tuple(name for name in self.names if name in text)
        return replace(self, names=names, cause=self.cause if self.cause in text else "")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call that the model made, together with its result."""

    id: int
    turn_id: str
    message_id: int
    wire_id: str
    """The id that the model's server gave the call."""
    tool: str
    arguments: str
    fingerprint: str
    """Identifies the tool and its arguments, so that a repeat of the call can be recognised."""
    read_only: bool
    reply: str
    """The marker of the post that shows the call's progress."""
    state: CallState
    result: str
    rule: str = ""
    """The rules under which the call ran or was refused."""
    origin: Origin = ()
    """Who may see the arguments and the result."""
    facts: ResultFacts = ResultFacts()

    @property
    def open(self) -> bool:
        """Whether the call has no outcome yet."""
        return self.state in (CallState.PENDING, CallState.STARTED, CallState.WAITING)


class ChoreKind(StrEnum):
    """What a chore does."""

    TITLE = auto()
    FOLLOW_UPS = auto()
    TIDY = auto()
    """Make room in a history that is getting long."""
    COMPACT = auto()
    """Summarise the history now, because a person asked for it."""


@dataclass(frozen=True, slots=True)
class Chore:
    """Background work for a model that no answer waits for, such as writing a session's title."""

    session_id: str
    kind: ChoreKind
    person: Person
    turn_id: str = ""
