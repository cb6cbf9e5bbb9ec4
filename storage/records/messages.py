"""Records of a chat message at each stage: in the inbox, waiting in a session, and in the session's history."""

from dataclasses import dataclass
from enum import StrEnum, auto

from storage.records.origins import Origin
from storage.records.people import Person


@dataclass(frozen=True, slots=True)
class InboxRow:
    """An event in the inbox that has not been handled yet."""

    id: int
    kind: str
    payload: str


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file that is attached to a message or a post.

    `blob`, `picture` and `transcript` are keys in the blob store. Each is empty if there is no such blob.
    """

    name: str
    media_type: str = "application/octet-stream"
    size: int = 0
    blob: str = ""
    picture: str = ""
    """The image, converted to a form that models accept."""
    transcript: str = ""
    """The file's whole text, as UTF-8."""
    excerpt: str = ""
    """The part of the text that the model sees with the message."""
    chars: int = 0
    """The length of the whole text."""
    problem: str = ""
    """Why the file could not be read. Empty if it could."""
    source: str = ""
    """The platform's id for the file. A deletion finds the file by this id."""


class AnnotationKind(StrEnum):
    """The ways in which a message's text can be something other than what its author typed."""

    DELETED = auto()
    """The message was deleted, and its text is a placeholder."""
    EDITED = auto()
    """The message was edited after a model had read it, and its text is the new version."""
    EDIT_NOTE = auto()
    """The message tells the model that an earlier message was edited, and gives the new version."""
    VOICE_NOTE = auto()
    """The text is the transcript of a voice note."""
    RETRY_REQUEST = auto()
    """The text was written by the bot, for a person who retries somebody else's request."""
    FOR_OWN_MODEL = auto()
    """The text was written by a command, and needs the bot's own model and tools even if the agent is a runner."""


@dataclass(frozen=True, slots=True)
class MessageAnnotation:
    """Records what the bot did to a message's text, so that code never has to recognise that from the wording."""

    kind: AnnotationKind
    prefix: str = ""
    """What the bot put before the author's words to mark an edit."""
    suffix: str = ""
    """What the bot put after the author's words to mark an edit."""


class _Annotatable:
    """The helpers that pending and stored messages share."""

    __slots__ = ()
    text: str
    annotation: MessageAnnotation | None

    def is_annotated(self, *kinds: AnnotationKind) -> bool:
        """Return whether the message has an annotation of one of these kinds."""
        return self.annotation is not None and self.annotation.kind in kinds

    @property
    def unmarked_text(self) -> str:
        """The text without the words that mark it as an edit."""
        if not self.annotation:
            return self.text
        return self.text.removeprefix(self.annotation.prefix).removesuffix(self.annotation.suffix)


class InputMode(StrEnum):
    """How a pending message reaches the model, especially while a turn is running."""

    PLAIN = auto()
    """An ordinary message. It starts a turn, or steers the running turn at its next model call."""
    NOW = auto()
    """A message that steers the running turn at once."""
    QUEUE = auto()
    """A message that waits for a turn of its own."""
    CONTEXT = auto()
    """A message that is not addressed to the bot. It starts no turn."""
    EVENT = auto()
    """A message from a webhook, a job or a workflow.

    It joins a turn that its author started, and waits behind any other turn.
    """
    REPORT = auto()
    """A subagent's result. It joins any turn, as data."""


@dataclass(frozen=True, slots=True)
class PendingMessage(_Annotatable):
    """A message that waits in a session because the model has not read it yet."""

    id: int
    author: Person
    text: str
    mode: InputMode
    created_at: float
    source: str = ""
    """The platform's id for the message. An edit or a deletion finds the message by this id."""
    files: tuple[StoredFile, ...] = ()
    mentions: tuple[Person, ...] = ()
    plans: bool = False
    """Whether reading the message turns plan mode on."""
    behalf: tuple[Person, ...] = ()
    """The people whose rights the message carries. If empty, it carries its author's rights."""
    quiet: bool = False
    """Whether a turn that this message starts is quiet (see `Turn.quiet`)."""
    agent: str = ""
    """The agent for a turn that this message starts. If empty, the session's agent is used."""
    uninvited: bool = False
    """Whether the message was posted in a watched place without addressing the bot, and so may go unanswered."""
    preface: str = ""
    """Text that goes at the start of the reply to this message."""
    origin: Origin = ()
    annotation: MessageAnnotation | None = None

    @property
    def authors(self) -> tuple[Person, ...]:
        """The people whose rights the message carries."""
        return self.behalf or (self.author,)

    @property
    def steers(self) -> bool:
        """Whether the message changes the course of a running turn."""
        return self.mode in (InputMode.PLAIN, InputMode.NOW)


class MessageRole(StrEnum):
    """What a message is in a history: the request of a turn, a steer, background, or the model's answer."""

    REQUEST = auto()
    STEER = auto()
    CONTEXT = auto()
    ASSISTANT = auto()


@dataclass(frozen=True, slots=True)
class ProviderState:
    """Data that a model's server wants sent back with one of its answers, such as reasoning.

    No other server gets it.
    """

    origin: str
    """Identifies the server that produced the data."""
    data: str = ""
    """JSON, in the format of that server's API."""


@dataclass(frozen=True, slots=True)
class Message(_Annotatable):
    """A message in a session's history. Messages form a tree through `parent_id`."""

    id: int
    role: MessageRole
    author: Person | None
    text: str
    created_at: float
    source: str = ""
    files: tuple[StoredFile, ...] = ()
    mentions: tuple[Person, ...] = ()
    plans: bool = False
    """Whether the message was read in plan mode."""
    behalf: tuple[Person, ...] = ()
    turn_id: str = ""
    parent_id: int | None = None
    replay: ProviderState | None = None
    summary: str = ""
    """A summary of the path up to and including this message.

    Stored on the message, a summary applies to exactly the branches that pass through that message.
    """
    origin: Origin = ()
    """Who may see the message. An answer has the combined origin of everything that the model had read."""
    posted: bool = False
    """Whether this is an answer that the thread shows. Its origin then does not hide its text."""
    summary_origin: Origin = ()
    annotation: MessageAnnotation | None = None
