"""What a hook is told at each stage, and how a function becomes one."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from storage.records import Person


@dataclass(frozen=True)
class MessageIn:
    """A person's message, before a session stores it. A hook may return text to take its place."""

    person: Person
    places: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class TurnOrigin:
    """The turn that an event is part of."""

    session: str
    person: Person
    places: tuple[str, ...]
    project: str


@dataclass(frozen=True)
class BeforeModel:
    """A hook may return instructions to take the place of these, for this call."""

    origin: TurnOrigin
    text: str


@dataclass(frozen=True)
class AfterModel:
    origin: TurnOrigin
    text: str
    tools: tuple[str, ...]
    """Those that the model has called."""


@dataclass(frozen=True)
class BeforeTool:
    """A call that the rules, and any approvers, have let through. A hook may return a `Veto`."""

    origin: TurnOrigin
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Veto:
    reason: str


@dataclass(frozen=True)
class AfterTool:
    """A hook may return text to take the result's place."""

    origin: TurnOrigin
    tool: str
    arguments: Mapping[str, Any]
    outcome: str
    text: str


@dataclass(frozen=True)
class Compaction:
    """A summary, before it is stored. A hook may return text to take its place."""

    session: str
    text: str


@dataclass(frozen=True)
class TurnEnd:
    origin: TurnOrigin
    outcome: str
    text: str


Revisable = MessageIn | BeforeModel | AfterTool | Compaction
Event = Revisable | AfterModel | BeforeTool | TurnEnd


@dataclass(frozen=True)
class Hook:
    name: str
    stage: type
    run: Callable[[Any], Awaitable[object]]
    timeout: float


def hook(*, timeout: float = 5) -> Callable[[Callable[[Any], Awaitable[object]]], Hook]:
    """The type of the function's one parameter says at which stage it runs."""

    def build(function: Callable[[Any], Awaitable[object]]) -> Hook:
        stages = [each.annotation for each in inspect.signature(function, eval_str=True).parameters.values()]
        if not (inspect.iscoroutinefunction(function) and len(stages) == 1 and stages[0] in get_args(Event)):
            known = ", ".join(each.__name__ for each in get_args(Event))
            raise TypeError(f"{function.__name__} must be async, and take one parameter of one of these types: {known}")
        return Hook(function.__name__, stages[0], function, timeout)

    return build
