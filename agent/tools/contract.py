"""What the turn needs of a tool, and of a source of tools."""

import re
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator

from agent.outlet import Outlet
from agent.permissions.resources import Guard, Resource
from agent.tools.provenance import Provenance
from storage.records import Call, File, Origin, Person, Progress, Session, Turn, Usage


class ToolError(Exception):
    """The call failed, and the tool knows what it did and did not do. The model reads the message."""


class CutOff(Exception):
    """The call was under way when contact was lost, so it may or may not have had its effect."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


@dataclass(frozen=True)
class Question:
    text: str
    """In Markdown."""
    options: tuple[str, ...] = ()


class People(Protocol):
    """Those whose turn it is, as a running call can reach them."""

    async def ask(self, question: Question) -> str | None:
        """The call's time stands still meanwhile. None if it is denied, nobody answers or nobody can be asked."""

    async def whisper(self, text: str) -> None:
        """Send Markdown to the requester alone."""


class Stage(Protocol):
    """Where a call that runs a whole agent shows that agent's work, and has its calls judged like the turn's own."""

    async def instructions(self) -> str:
        """What the config tells the turn's agent."""

    def say(self, text: str) -> None:
        """Stream a piece of the turn's answer."""

    def show(self, progress: Sequence[Progress]) -> None: ...

    def spend(self, usage: Usage) -> None: ...

    async def start(self, tool: "Tool", arguments: str) -> Call | None:
        """Store a call, put it to the rules and to people, and mark it as started. None if it may not be made."""

    def end(self, call: Call, text: str, *, failed: bool = False) -> None:
        """The outcome of a started call that gets no end is unknown."""


@dataclass(frozen=True)
class Caller:
    """What a tool may know of the turn that calls it."""

    session: Session
    authors: tuple[Person, ...]
    """The requester, then everyone who steered."""
    max_chars: int
    """How much of a result the model will get."""
    people: People
    digest: Callable[[str, str], Awaitable[str]] | None = None
    """What a long text has to say on a question, by a model and on the turn's account."""
    complete: Callable[[str, str], Awaitable[str]] | None = None
    """A model's answer to instructions and a text, on that account too. Both are None once a budget is used up."""
    stage: Stage | None = None
    unhurried: Callable[[], AbstractContextManager[None]] = nullcontext
    """The call's time stands still in this block."""
    timed_out: Callable[[], bool] = lambda: False
    """Whether the call's time is up. That tells a timeout from a stop, since both cancel the call."""
    guard: Guard = field(default_factory=Guard)
    """Decides which files and URLs the call may use."""
    provenance: Provenance = field(default_factory=Provenance)
    """Where the call notes the stored content and the chat messages that its result copies."""


@dataclass(frozen=True)
class Desk:
    """The turn that calls a tool, in the middle of one of its commits."""

    outlet: Outlet
    turn: Turn
    interrupted: bool
    """Whether a new request waits to be read."""
    offered: Callable[[], Sequence["Tool"]] = tuple
    """The tools that the turn may use."""
    guard: Guard = field(default_factory=Guard)
    """Decides which files and URLs the call may use before it is approved."""
    origin: Origin = ()
    """The call's origin, for whatever it stores of its arguments."""


@dataclass(frozen=True)
class Later:
    """There is no result yet. The turn parks, and the tool is asked again whenever the session is woken."""

    note: str
    """For the thread, in Markdown."""


@dataclass(frozen=True)
class Proposal:
    plan: str


@dataclass(frozen=True)
class WithFiles:
    """A result with files that are for the model, which gets them like attachments."""

    text: str
    files: tuple[File, ...]


@dataclass(frozen=True)
class Partial:
    """A result that may not be all that was asked for. The answer ends by saying so, whatever the model makes of it."""

    text: str
    caveats: Mapping[str, str]
    """Plain words for each thing that it does not cover. `agent.caveats` says when a later result's replace them."""


@dataclass(frozen=True)
class Preview:
    """What a call would do, for its prompt."""

    text: str
    """In Markdown."""
    shows: tuple[str, ...] = ()
    """The arguments that the text shows in full, so that they need not be listed again."""
    basis: str = ""
    """Stands for what the text takes for granted. If that has changed by the approval, the prompt is put again."""


@dataclass(frozen=True)
class Caution:
    """Why a call needs a person's approval even where the rules allow it."""

    text: str
    """In Markdown."""
    grantable: bool = False


@dataclass(frozen=True)
class Scope:
    """The calls that an approval "for this session" covers."""

    covers: str
    """Plain words for the prompt, such as "this command"."""
    key: str | None = None
    """Calls with the same key are covered, in the same project. With None, only this very call is."""


Wait = Question | Proposal
"""The call's result is whatever a person says to this. Until then the turn is parked."""
Output = str | Partial | WithFiles | File | Wait
"""A file is posted in the thread, in the commit that stores the result."""


@dataclass(frozen=True)
class InCommit:
    """How a tool runs that only touches our database: its effect is committed with its result, or not at all."""

    apply: Callable[[dict[str, Any], Desk], str | Later]
    """A `ToolError` must be raised before the first write."""


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON Schema."""
    read_only: bool
    run: Callable[[dict[str, Any], Caller], Awaitable[Output]] | InCommit
    timeout: float | None = None
    waits: bool = False
    """Whether it gives a `Wait`."""
    plans: bool = False
    """Whether it exists only in plan mode."""
    attended: bool = False
    """Whether it is only for turns that a person asked for."""
    reads_on: bool = False
    """Whether it is the way to what was cut short. Every agent has that, as soon as something is."""
    finds: bool = False
    """Whether it is the way to the other tools. Every agent has that, as soon as they are too many to list."""
    opt_in: bool = False
    """Whether an agent has it only by its full name, and not by a glob."""
    in_project: bool = False
    """Whether it is only for those who may work in the session's project."""
    projects: Container[str] | None = None
    """The only projects that it is for."""
    prepare: Callable[[Session], Awaitable[None]] | None = None
    """Slow work that its preview needs, done before the call is judged. It raises nothing, and changes nothing."""
    harmless: bool = False
    """Whether it runs unasked where no rule fits, although it writes."""
    serves: Callable[[Sequence[str], str], bool] | None = None
    """Whether it is for the place with these names, and for this agent."""
    preview: Callable[[dict[str, Any], Desk], Preview] | None = None
    """A `ToolError` fails the call, and nobody is asked."""
    caution: Callable[[dict[str, Any], Desk], Caution | None] | None = None
    """A `ToolError` fails the call here too."""
    judged_as: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """The arguments as the rules should see them."""
    opens: Callable[[dict[str, Any], Desk], Sequence[Resource]] | None = None
    """The files and URLs that a call names. They are judged with the call, so that a person can approve their use."""
    scope: Callable[[dict[str, Any], Desk], Scope | None] | None = None
    """What "for this session" covers, if not just a call with the same arguments."""
    internal: bool = True
    """Whether it reaches the organisation's own data, and so asks first in a place that has outsiders."""
    opened_in: Sequence[str] = ()
    """The places that the operator has named for it, where it does not ask because of outsiders."""
    personal: bool = False
    """Whether it acts with its requester's own account, so that its results are for that person alone."""
    actions: Mapping[str, "Tool"] = field(default_factory=dict)
    """If it does several things: what each is judged and run as, under the same name, by the argument `action`."""

    @property
    def structural(self) -> bool:
        """Whether an agent has it whatever its list of tools says."""
        return self.plans or self.reads_on or self.finds


class ToolSource(Protocol):
    """Tools that come and go with a connection."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def connecting(self) -> bool:
        """Whether its tools are expected so soon that a turn should wait for them."""

    @property
    def away(self) -> Sequence[str]:
        """Globs for the tools that it lacks for now, and expects back. A prompt for one of them stays open."""

    async def settled(self) -> None:
        """Return when it is no longer `connecting`."""


def check_pattern(pattern: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_*?-]+", pattern):
        raise ValueError(
            f"{pattern!r} can match no tool: a name has only letters, digits, _ and -, "
            'and an MCP tool is SERVER__NAME, as in "git__*"'
        )
    return pattern


ToolPattern = Annotated[str, AfterValidator(check_pattern)]
