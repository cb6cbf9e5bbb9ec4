"""The `Tool` interface: what a tool declares, what it is given when it is called, and what it may return."""

import re
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator
from sqlalchemy import Connection

from agent.matching.resources import GuardedResource, ResourceGuard
from agent.sessions.writer import SessionWriter
from storage.records import (
    CallProgress,
    CopiedContent,
    ModelUsage,
    Origin,
    Person,
    ResultFacts,
    Session,
    StoredFile,
    ToolCall,
    Turn,
    combine_origins,
)


class ToolError(Exception):
    """Raised by a tool when a call failed and its effect is known. The model reads the message."""


class CutOff(Exception):
    """Raised by a tool that lost contact in the middle of a call, so the call may or may not have had its effect."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


@dataclass(frozen=True)
class Question:
    """A question that a tool puts to the turn's requester."""

    text: str
    """The question, in Markdown."""
    options: tuple[str, ...] = ()


class TurnParticipants(Protocol):
    """Lets a running tool reach the people who requested or steered its turn."""

    async def ask(self, question: Question) -> str | None:
        """Ask a question, and wait for the answer. The call's timeout is paused meanwhile.

        Return None if the question is declined, nobody answers in time, or there is nobody to ask.
        """

    async def whisper(self, text: str) -> None:
        """Send Markdown to the requester alone."""


class NestedAgentHost(Protocol):
    """What the turn offers to a tool that runs a whole agent of its own, such as a runner.

    The tool shows the nested agent's work in the turn's reply, and has that agent's calls judged like the turn's own.
    """

    async def instructions(self) -> str:
        """Return the instructions that the config gives to the turn's agent."""

    def stream_text(self, text: str) -> None:
        """Stream a piece of the turn's answer."""

    def show_progress(self, progress: Sequence[CallProgress]) -> None:
        """Replace the progress lines of the reply's draft."""

    def record_usage(self, usage: ModelUsage) -> None:
        """Count the nested agent's tokens against the turn's budgets."""

    async def start_call(self, tool: "Tool", arguments: str) -> ToolCall | None:
        """Store a call, apply the rules, wait for any approval, and mark it as started. None if it may not be made."""

    def end_call(self, call: ToolCall, text: str, *, failed: bool = False) -> None:
        """Record the result of a started call. A started call that gets no result has an unknown outcome."""


@dataclass
class ResultProvenance:
    """Collects the stored content and chat messages that one running call copies into its result.

    The result is stored with this record, which later decides who may see it and when it is deleted.
    """

    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    """Tells whether all of the turn's authors may see stored content of an origin."""
    origin: Origin = ()
    copies: list[CopiedContent] = field(default_factory=list)

    def inherit(self, origin: Origin) -> None:
        """Record that the result holds content of this origin, and so has the same restrictions."""
        self.origin = combine_origins(self.origin, origin)


@dataclass(frozen=True)
class Caller:
    """What an async tool knows about the turn that calls it."""

    session: Session
    authors: tuple[Person, ...]
    """The requester, followed by everyone who steered the turn."""
    max_chars: int
    """How many characters of the result the model will get."""
    people: TurnParticipants
    digest: Callable[[str, str], Awaitable[str]] | None = None
    """Takes a long text and a question, and has a model extract what the text says about it. The turn pays."""
    complete: Callable[[str, str], Awaitable[str]] | None = None
    """Takes instructions and a text, and returns a model's answer. This and `digest` are None if a budget is spent."""
    stage: NestedAgentHost | None = None
    """Lets a tool that runs an outside agent show that agent's text, and have its calls judged."""
    unhurried: Callable[[], AbstractContextManager[None]] = nullcontext
    """Returns a context manager that pauses the call's timeout."""
    timed_out: Callable[[], bool] = lambda: False
    """Tells whether the call's time is up. A timeout and a stop both cancel the call, and this tells them apart."""
    guard: ResourceGuard = field(default_factory=ResourceGuard)
    """Decides which files and URLs the call may use."""
    provenance: ResultProvenance = field(default_factory=ResultProvenance)
    """Where the call records the stored content and the chat messages that its result copies."""


@dataclass(frozen=True)
class TransactionContext:
    """What a tool's code knows about the turn when it runs inside one of the turn's transactions.

    A `TransactionalTool` gets it, and so do the callbacks that describe a call before it is approved.
    """

    writer: SessionWriter
    turn: Turn
    interrupted: bool
    """Whether a new request is waiting to be read."""
    _: KW_ONLY
    offered: Callable[[], Sequence["Tool"]] = tuple
    """Returns the tools that the turn may use."""
    guard: ResourceGuard = field(default_factory=ResourceGuard)
    """Decides which files and URLs the call may use before it is approved."""
    origin: Origin = ()
    """The call's origin. Whatever the tool stores of its arguments must carry it."""


@dataclass(frozen=True)
class PendingResult:
    """Returned by a transactional tool that has no result yet.

    The turn parks, and calls the tool again each time the session is woken.
    """

    note: str
    """What the thread is told about the wait, in Markdown."""


@dataclass(frozen=True)
class PlanProposal:
    """A plan that the model submits in plan mode, for a person to approve or deny."""

    plan: str


@dataclass(frozen=True)
class ResultWithFiles:
    """A tool result that includes files for the model, which receives them like attachments."""

    text: str
    files: tuple[StoredFile, ...]


@dataclass(frozen=True)
class ResultWithFacts:
    """A result that the bot's own code reads later. The facts are stored with the call, so nothing parses the text."""

    text: str
    facts: ResultFacts
    files: tuple[StoredFile, ...] = ()
    """Files for the model, as in `ResultWithFiles`."""


@dataclass(frozen=True)
class PartialResult:
    """A tool result that may be incomplete. The turn's answer ends with its caveats, whatever the model writes."""

    text: str
    caveats: Mapping[str, str]
    """A plain description of each thing that is not covered. `agent.tools.caveats` explains the keys."""


@dataclass(frozen=True)
class CallPreview:
    """A description of what a call would do, such as a diff, for its approval prompt."""

    text: str
    """The description, in Markdown."""
    shown_arguments: tuple[str, ...] = ()
    """The arguments that the text shows in full, so that the prompt need not list them again."""
    basis: str = ""
    """A fingerprint of the state that the text assumes. If it differs after the approval, people are asked again."""


@dataclass(frozen=True)
class ApprovalReason:
    """A reason why a call needs a person's approval even where the rules allow it."""

    text: str
    """The reason as the prompt shows it, in Markdown."""
    grantable: bool = False
    """Whether the prompt may offer an approval "for this session"."""


@dataclass(frozen=True)
class ApprovalScope:
    """The set of calls that an approval "for this session" covers."""

    covers: str
    """A plain description for the prompt, such as "this command"."""
    key: str | None = None
    """Calls with the same key in the same project are covered. With None, only an identical call is."""


WaitForPerson = Question | PlanProposal
"""A tool output that parks the turn until a person responds. The response becomes the call's result."""
ToolOutput = str | ResultWithFacts | PartialResult | ResultWithFiles | StoredFile | WaitForPerson
"""What an async tool may return. A `StoredFile` is posted in the thread, in the commit that stores the result."""


@dataclass(frozen=True)
class TransactionalTool:
    """The implementation of a tool that only touches the bot's own database.

    It runs inside the turn's transaction, so its effect is committed together with its result, or not at all.
    """

    apply: Callable[[dict[str, Any], TransactionContext], str | ResultWithFacts | PendingResult]
    """Runs the call. If it raises a `ToolError`, it must do so before its first write."""


class ToolRole(Enum):
    """Marks the built-in tools that the turn itself depends on. Every agent has them, whatever its `tools` setting."""

    SUBMIT_PLAN = auto()
    """Submits a plan. It is offered only in plan mode."""
    READ_MORE = auto()
    """Reads the rest of a truncated text. It is offered as soon as something is truncated."""
    SEARCH_TOOLS = auto()
    """Finds other tools. It is offered as soon as there are too many to list."""


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool that the model can call, with what the rules need to know about it.

    Most tools are made from a function by the decorator in `agent.tools.decorator`.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON Schema of the arguments."""
    read_only: bool
    run: Callable[[dict[str, Any], Caller], Awaitable[ToolOutput]] | TransactionalTool
    timeout: float | None = None
    _: KW_ONLY
    role: ToolRole | None = None
    waits: bool = False
    """Whether the tool returns a `WaitForPerson`."""
    actions: Mapping[str, "Tool"] = field(default_factory=dict)
    """For a tool that does several things: the tool to judge and run for each value of the argument `action`.

    All of them have this tool's name.
    """

    # Who has the tool

    opt_in: bool = False
    """Whether an agent gets the tool only by listing its full name, and not through a glob."""
    attended: bool = False
    """Whether the tool is only for turns that a person requested."""
    in_project: bool = False
    """Whether the tool is only for people who may work in the session's project."""
    projects: Container[str] | None = None
    """If set, the only projects in which the tool is available."""
    serves: Callable[[Sequence[str], str], bool] | None = None
    """Takes the names of a place and the name of an agent, and tells whether the tool is available to them."""

    # How a call is judged and approved

    allowed_by_default: bool = False
    """Whether the tool runs without approval when no rule matches, although it writes."""
    judged_as: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """Converts a call's arguments to the form that the rules match against."""
    opens: Callable[[dict[str, Any], TransactionContext], Sequence[GuardedResource]] | None = None
    """Returns the files and URLs that a call names. They are judged with the call, so a person can approve them."""
    caution: Callable[[dict[str, Any], TransactionContext], ApprovalReason | None] | None = None
    """Returns a reason to ask for approval whatever the rules say. A `ToolError` fails the call, with no prompt."""
    prepare: Callable[[Session], Awaitable[None]] | None = None
    """Does the slow work that `preview` needs, before the call is judged. It must not raise or change anything."""
    preview: Callable[[dict[str, Any], TransactionContext], CallPreview] | None = None
    """Describes a call for its approval prompt. A `ToolError` fails the call, with no prompt."""
    scope: Callable[[dict[str, Any], TransactionContext], ApprovalScope | None] | None = None
    """Returns what an approval "for this session" covers, if that is more than a call with the same arguments."""

    # Who may see the results

    internal: bool = True
    """Whether the tool reaches the organisation's own data, and so needs approval in a place that has outsiders."""
    places_open_to_outsiders: Sequence[str] = ()
    """The places that the operator has named for this tool. In these, outsiders are no reason to ask for approval."""
    personal: bool = False
    """Whether the tool acts with the requester's own account, so that only that person may see its results."""

    @property
    def is_essential(self) -> bool:
        """Whether every agent has this tool, whatever its `tools` setting says."""
        return self.role is not None


class ToolSource(Protocol):
    """A set of tools that comes and goes with a connection, such as the tools of an MCP server."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def connecting(self) -> bool:
        """Whether the tools are expected so soon that a turn should wait for them."""

    @property
    def unavailable_tool_patterns(self) -> Sequence[str]:
        """Globs for the tools that are unavailable for now and expected back. A prompt for such a tool stays open."""

    async def wait_until_connected(self) -> None:
        """Return as soon as the source is no longer `connecting`."""


def check_tool_pattern(pattern: str) -> str:
    """Validate a glob for tool names from the config."""
    if not re.fullmatch(r"[A-Za-z0-9_*?-]+", pattern):
        raise ValueError(
            f"{pattern!r} can match no tool: a name has only letters, digits, _ and -, "
            'and an MCP tool is SERVER__NAME, as in "git__*"'
        )
    return pattern


ToolPattern = Annotated[str, AfterValidator(check_tool_pattern)]
