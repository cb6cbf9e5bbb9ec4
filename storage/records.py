"""What is stored, as the frozen records that queries take and give. Times are Unix seconds."""

from dataclasses import dataclass
from enum import StrEnum, auto


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str
    guest: bool = False


@dataclass(frozen=True, slots=True)
class Thread:
    """Where a conversation happens. `root` is empty at the top level of a place, as in a DM."""

    account: str
    place: str
    root: str = ""


@dataclass(frozen=True, slots=True)
class Arrival:
    """An inbox row that is not handled yet."""

    id: int
    kind: str
    payload: str


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    account: str
    place: str
    root: str
    leaf_id: int | None
    epoch: int

    @property
    def thread(self) -> Thread:
        return Thread(self.account, self.place, self.root)


@dataclass(frozen=True, slots=True)
class Binding:
    session_id: str
    sole: str | None
    """The person who has the thread alone with the bot, and so needs no mention."""


class Mode(StrEnum):
    PLAIN = auto()
    NOW = auto()
    QUEUE = auto()
    CONTEXT = auto()


@dataclass(frozen=True, slots=True)
class Input:
    """A message that the model has not read yet."""

    id: int
    author: Person
    text: str
    mode: Mode
    created_at: float

    @property
    def steers(self) -> bool:
        return self.mode in (Mode.PLAIN, Mode.NOW)


class Role(StrEnum):
    REQUEST = auto()
    STEER = auto()
    CONTEXT = auto()
    ASSISTANT = auto()


@dataclass(frozen=True, slots=True)
class Message:
    id: int
    role: Role
    author: Person | None
    text: str
    created_at: float


class TurnState(StrEnum):
    RUNNING = auto()
    PARKED = auto()
    DONE = auto()
    STOPPED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Turn:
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

    @property
    def requester(self) -> Person:
        return self.authors[0]


class CallState(StrEnum):
    PENDING = auto()
    STARTED = auto()
    DONE = auto()
    FAILED = auto()
    DENIED = auto()
    SKIPPED = auto()
    LOOPED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Call:
    id: int
    turn_id: str
    message_id: int
    wire_id: str
    tool: str
    arguments: str
    fingerprint: str
    read_only: bool
    reply: str
    state: CallState
    result: str

    @property
    def open(self) -> bool:
        return self.state in (CallState.PENDING, CallState.STARTED)


@dataclass(frozen=True, slots=True)
class Terms:
    """What one rule asks of an approval."""

    rule: str
    approvers: tuple[str, ...] = ()
    quorum: int = 1
    self_approve: bool = True


class PromptState(StrEnum):
    OPEN = auto()
    APPROVED = auto()
    DENIED = auto()
    EXPIRED = auto()
    WITHDRAWN = auto()


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    session_id: str
    call_id: int
    tool: str
    authors: tuple[Person, ...]
    terms: tuple[Terms, ...]
    grantable: bool
    """Whether "for this session" is on offer."""
    post: str
    deadline: float
    votes: tuple[Person, ...] = ()
    state: PromptState = PromptState.OPEN
    outcome: str = ""


class PostKind(StrEnum):
    REPLY = auto()
    PROMPT = auto()
    NOTICE = auto()


@dataclass(frozen=True, slots=True)
class Content:
    """What a post should show: Markdown, a plain line under it, and perhaps an open prompt's choices."""

    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False


@dataclass(frozen=True, slots=True)
class Part:
    """One platform message of a post. It has no `ref` from just before its send until the platform answers."""

    number: int
    marker: str
    digest: str
    ref: str | None = None


@dataclass(frozen=True, slots=True)
class Post:
    marker: str
    thread: Thread
    kind: PostKind
    content: Content
    created_at: float
    session_id: str | None = None
    draft: bool = False
    private_to: str | None = None
    handle: str | None = None
    """The channel's own way back to whoever asked, such as a slash command's response URL."""
    opens_thread: bool = False
    revision: int = 1
    parts: tuple[Part, ...] = ()
