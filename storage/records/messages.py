"""What is said, on its way from the inbox into a history."""

from dataclasses import dataclass
from enum import StrEnum, auto

from storage.records.origins import Origin
from storage.records.people import Person


@dataclass(frozen=True, slots=True)
class Arrival:
    """An inbox row that is not handled yet."""

    id: int
    kind: str
    payload: str


@dataclass(frozen=True, slots=True)
class File:
    """An attachment. `blob`, `picture` and `transcript` are keys of the blob store, and empty where there is none."""

    name: str
    media_type: str = "application/octet-stream"
    size: int = 0
    blob: str = ""
    picture: str = ""
    """The image as a model takes it."""
    transcript: str = ""
    """All of its text, as UTF-8."""
    excerpt: str = ""
    chars: int = 0
    problem: str = ""
    source: str = ""
    """The platform's id for the file, by which a deletion finds the file."""


class Mode(StrEnum):
    PLAIN = auto()
    NOW = auto()
    QUEUE = auto()
    CONTEXT = auto()
    EVENT = auto()
    """From a webhook, a job or a workflow. It joins a turn that its own author began, and waits behind any other."""
    REPORT = auto()
    """A subagent's result. It joins any turn, as data."""


@dataclass(frozen=True, slots=True)
class Input:
    """A message that the model has not read yet."""

    id: int
    author: Person
    text: str
    mode: Mode
    created_at: float
    source: str = ""
    """The platform's id for the message, by which an edit or a deletion finds it."""
    files: tuple[File, ...] = ()
    mentions: tuple[Person, ...] = ()
    plans: bool = False
    """Whether reading it turns plan mode on."""
    behalf: tuple[Person, ...] = ()
    """Whose rights it brings, if not its author's."""
    quiet: bool = False
    """Whether a turn that it begins is quiet."""
    agent: str = ""
    """The agent of a turn that it begins, if not the session's."""
    uninvited: bool = False
    """Whether it was only said in a watched place, and so may go unanswered."""
    preface: str = ""
    """What the reply to it begins with, if there is one."""
    origin: Origin = ()

    @property
    def authors(self) -> tuple[Person, ...]:
        return self.behalf or (self.author,)

    @property
    def steers(self) -> bool:
        return self.mode in (Mode.PLAIN, Mode.NOW)


class Role(StrEnum):
    REQUEST = auto()
    STEER = auto()
    CONTEXT = auto()
    ASSISTANT = auto()


@dataclass(frozen=True, slots=True)
class Replay:
    """What a server wants back with one of its answers, such as its reasoning. No other server gets it."""

    origin: str
    data: str = ""
    """JSON, in the shape of that server's API."""


@dataclass(frozen=True, slots=True)
class Message:
    id: int
    role: Role
    author: Person | None
    text: str
    created_at: float
    source: str = ""
    files: tuple[File, ...] = ()
    mentions: tuple[Person, ...] = ()
    plans: bool = False
    """Whether it was read in plan mode."""
    behalf: tuple[Person, ...] = ()
    turn_id: str = ""
    parent_id: int | None = None
    replay: Replay | None = None
    summary: str = ""
    """Of the path up to and with this message. Kept here, it is on every branch that it is true of, and no other."""
    origin: Origin = ()
    """For an answer, the combined origin of all that the model had read when it wrote the answer."""
    posted: bool = False
    """Whether this is an answer that the thread shows, so that its origin does not hide its text."""
    summary_origin: Origin = ()
