"""Records of automation: runs, and the webhook deliveries and jobs that start them."""

from dataclasses import dataclass
from enum import StrEnum, auto

from storage.records.messages import StoredFile
from storage.records.people import Person


class RunState(StrEnum):
    """Whether a run is waiting or working, and otherwise how it ended."""

    WAITING = auto()
    """The run waits to start, or waits for another attempt."""
    WORKING = auto()
    DONE = auto()
    SILENT = auto()
    IGNORED = auto()
    SKIPPED = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class StepOutput:
    """The result of one finished step of a workflow."""

    workflow: str
    step: str
    text: str


@dataclass(frozen=True, slots=True)
class Run:
    """The work that is started by one webhook delivery, one firing of a job, or one `!workflow run`."""

    id: int
    origin: str
    """What started the run: `webhook:NAME`, `job:NAME` or `workflow:NAME`."""
    account: str
    """The account whose process advances the run."""
    created_at: float
    state: RunState = RunState.WAITING
    due_at: float | None = None
    replay_of: int | None = None
    source: str = ""
    """The platform's id for the message that started the run, if a person's message did."""
    key: str = ""
    title: str = ""
    authors: tuple[Person, ...] = ()
    session_id: str | None = None
    """The session of the run's thread. None until the run has started."""
    worker_id: str | None = None
    """The session whose turn the run waits for: its own, or that of a workflow step."""
    asked: int = 0
    """How many requests the run has submitted to sessions."""
    agent: str = ""
    """The agent of the run's route or job. It applies even if people have since changed the session's agent."""
    may_be_silent: bool = False
    retries: int = 0
    """How many retries the run has left."""
    backoff: float = 0
    workflows: tuple[str, ...] = ()
    input: str = ""
    files: tuple[StoredFile, ...] = ()
    outputs: tuple[StepOutput, ...] = ()
    step: str = ""
    """The workflow step that the worker session is doing."""
    step_failures: int = 0
    repairing: bool = False
    checklist: str = ""
    """The marker of the post that shows the run's progress."""
    result: str = ""
    """The answer, or the reason why there is none."""
    ended_at: float | None = None
    callback_at: float | None = None
    callback_tries: int = 0
    callback_outcome: str = ""
    input_checked: bool = False
    """Whether the input was checked against the first workflow's schema before it was truncated."""
    input_deleted: bool = False
    """Whether the message that was the input has been deleted, so that `input` is only a placeholder."""

    @property
    def kind(self) -> str:
        return self.origin.partition(":")[0]

    @property
    def name(self) -> str:
        return self.origin.partition(":")[2]


@dataclass(frozen=True, slots=True)
class WebhookDelivery:
    """A request that a webhook route accepted. It is stored under the id of its first run."""

    run_id: int
    route: str
    key: str
    """A hash of the sender's id for the delivery, or of the body if there is no such id."""
    headers: tuple[tuple[str, str], ...]
    body: bytes | None
    """The request's body. It is None once it is no longer kept, and empty if it is stored in `file`."""
    received_at: float
    file: StoredFile | None = None
    """A large body, which is kept in the blob store."""


@dataclass(frozen=True, slots=True)
class Job:
    """A scheduled job or a reminder."""

    name: str
    settings: str
    """The job's definition, as JSON."""
    next_at: float | None
    paused: bool = False
    authors: tuple[Person, ...] = ()
    """For a job that was made in chat: its owner, then everyone who steered the turn that made it."""
    account: str = ""
    session_id: str = ""
    """For a reminder: the session in whose thread it was requested."""
