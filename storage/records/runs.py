"""Runs, and the deliveries and jobs that set them in motion."""

from dataclasses import dataclass
from enum import StrEnum, auto

from storage.records.messages import File
from storage.records.people import Person


class RunState(StrEnum):
    WAITING = auto()
    """For its beginning, or for another attempt."""
    WORKING = auto()
    DONE = auto()
    SILENT = auto()
    IGNORED = auto()
    SKIPPED = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class StepOutput:
    workflow: str
    step: str
    text: str


@dataclass(frozen=True, slots=True)
class Run:
    """What one delivery, one of a job's times or one `!workflow run` has set in motion."""

    id: int
    origin: str
    """`webhook:NAME`, `job:NAME` or `workflow:NAME`."""
    account: str
    """The account whose process takes it on."""
    created_at: float
    state: RunState = RunState.WAITING
    due_at: float | None = None
    replay_of: int | None = None
    source: str = ""
    """The message that began it, if a person's did."""
    key: str = ""
    title: str = ""
    authors: tuple[Person, ...] = ()
    session_id: str | None = None
    """The session of its thread. None until it has begun."""
    worker_id: str | None = None
    """The session whose turn it waits for: its own, or a step's."""
    asked: int = 0
    """How many requests it has made of sessions."""
    agent: str = ""
    """Its route's or its job's, whatever people have since made of the session."""
    may_be_silent: bool = False
    retries: int = 0
    """How many it has left."""
    backoff: float = 0
    workflows: tuple[str, ...] = ()
    input: str = ""
    files: tuple[File, ...] = ()
    outputs: tuple[StepOutput, ...] = ()
    step: str = ""
    """The step that its worker is for."""
    step_failures: int = 0
    repairing: bool = False
    checklist: str = ""
    """The marker of the post that shows its progress."""
    result: str = ""
    """The answer, or why there is none."""
    ended_at: float | None = None
    callback_at: float | None = None
    callback_tries: int = 0
    callback_outcome: str = ""
    input_checked: bool = False
    """Whether the input was checked against the first workflow's schema before it was cut."""

    @property
    def kind(self) -> str:
        return self.origin.partition(":")[0]

    @property
    def name(self) -> str:
        return self.origin.partition(":")[2]


@dataclass(frozen=True, slots=True)
class Delivery:
    """A webhook's request, under the id of its first run."""

    run_id: int
    route: str
    key: str
    """A hash of the sender's id for it, or else of its body."""
    headers: tuple[tuple[str, str], ...]
    body: bytes | None
    """None once it is no longer kept, and empty if it is in `file`."""
    received_at: float
    file: File | None = None
    """A large body, which is in the blob store."""


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    settings: str
    """As JSON."""
    next_at: float | None
    paused: bool = False
    authors: tuple[Person, ...] = ()
    """For a job that was made in chat: its owner, and whoever steered the turn that made it."""
    account: str = ""
    session_id: str = ""
    """For a reminder: the session in whose thread it was asked for."""
