"""What the turn needs of a tool, and of a source of tools."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator

from agent.outlet import Outlet
from storage.records import File, Turn


class ToolError(Exception):
    """The call failed, and the tool knows what it did and did not do. The model reads the message."""


class CutOff(Exception):
    """The call was under way when contact was lost, so it may or may not have had its effect."""


@dataclass(frozen=True)
class Caller:
    """What a tool may know of the turn that calls it."""

    session_id: str
    max_chars: int
    """How much of a result the model will get."""
    digest: Callable[[str, str], Awaitable[str]] | None = None
    """What a long text has to say on a question, by a model and on the turn's account."""


@dataclass(frozen=True)
class Desk:
    """The turn that calls a tool, in the middle of one of its commits."""

    outlet: Outlet
    turn: Turn
    interrupted: bool
    """Whether a new request waits to be read."""


@dataclass(frozen=True)
class Later:
    """There is no result yet. The turn parks, and the tool is asked again whenever the session is woken."""

    note: str
    """For the thread, in Markdown."""


@dataclass(frozen=True)
class Question:
    text: str
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Proposal:
    plan: str


Wait = Question | Proposal
"""The call's result is whatever a person says to this. Until then the turn is parked."""
Output = str | File | Wait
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
    preview: Callable[[dict[str, Any], Desk], str] | None = None
    """What the call would do, in Markdown for its prompt. A `ToolError` fails the call, and nobody is asked."""


class ToolSource(Protocol):
    """Tools that come and go with a connection."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def connecting(self) -> bool:
        """Whether its tools are expected so soon that a turn should wait for them."""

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
