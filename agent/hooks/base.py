"""The events that hooks receive, one for each stage of a turn, and the `hook` decorator."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from storage.records import Person


@dataclass(frozen=True)
class MessageIn:
    """A person's message, before a session stores it. A hook may return text to replace it."""

    person: Person
    places: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class HookTurnInfo:
    """Identifies the turn that a hook event belongs to: its session, its requester, its place and its project."""

    session: str
    person: Person
    places: tuple[str, ...]
    project: str


@dataclass(frozen=True)
class BeforeModel:
    """The instructions of a model call, before it is made. A hook may return text to replace them for this call."""

    origin: HookTurnInfo
    text: str


@dataclass(frozen=True)
class AfterModel:
    """The model's answer, before the turn stores it."""

    origin: HookTurnInfo
    text: str
    tools: tuple[str, ...]
    """The names of the tools that the model called."""


@dataclass(frozen=True)
class BeforeTool:
    """A tool call that the rules and any approvers have allowed, just before it starts. A hook may return a `Veto`."""

    origin: HookTurnInfo
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Veto:
    """What a `BeforeTool` hook returns to stop the call. The model reads the reason."""

    reason: str


@dataclass(frozen=True)
class AfterTool:
    """The result of a tool call, before it is stored. A hook may return text to replace it."""

    origin: HookTurnInfo
    tool: str
    arguments: Mapping[str, Any]
    outcome: str
    text: str


@dataclass(frozen=True)
class Compaction:
    """A summary of old messages, before it is stored. A hook may return text to replace it."""

    session: str
    text: str


@dataclass(frozen=True)
class TurnEnd:
    """A turn that has ended, with its final state and its result."""

    origin: HookTurnInfo
    outcome: str
    text: str


RevisableEvent = MessageIn | BeforeModel | AfterTool | Compaction
"""The events whose text a hook may replace."""
HookEvent = RevisableEvent | AfterModel | BeforeTool | TurnEnd


@dataclass(frozen=True)
class Hook:
    """An operator's function, with the stage at which it runs and its time limit."""

    name: str
    stage: type
    """The class of the event that the function takes."""
    run: Callable[[Any], Awaitable[object]]
    timeout: float


def hook(*, timeout: float = 5) -> Callable[[Callable[[Any], Awaitable[object]]], Hook]:
    """Make a hook of an async function. The type of its one parameter says at which stage it runs."""

    def build(function: Callable[[Any], Awaitable[object]]) -> Hook:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        stages = [parameter.annotation for parameter in parameters]
        if not (inspect.iscoroutinefunction(function) and len(stages) == 1 and stages[0] in get_args(HookEvent)):
            known = ", ".join(stage.__name__ for stage in get_args(HookEvent))
            raise TypeError(f"{function.__name__} must be async, and take one parameter of one of these types: {known}")
        return Hook(function.__name__, stages[0], function, timeout)

    return build
