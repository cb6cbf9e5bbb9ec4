"""The steps of a turn that take time, and so happen between two commits, and how each can end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent.draft import Draft
from agent.models.contract import Answer, Request
from agent.tools.arguments import CheckedCall
from agent.tools.contract import Tool
from agent.tools.running import Result
from storage.records import Call


@dataclass(frozen=True)
class Think:
    request: Request
    tools: Mapping[str, Tool]
    """With those that are not on offer, so that a call to one is denied under its rule."""
    draft: Draft


@dataclass(frozen=True)
class Run:
    batch: Sequence[tuple[Call, Tool]]
    draft: Draft


@dataclass(frozen=True)
class AwaitTools:
    draft: Draft


Step = Think | Run | AwaitTools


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
class Ran:
    results: Mapping[Call, Result]


@dataclass(frozen=True)
class Waited:
    pass


@dataclass(frozen=True)
class Failed:
    cause: str


Outcome = Claimed | Answered | Interrupted | Ran | Waited | Failed
