"""Records of the outbox, which holds what each thread should show."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

from storage.records.messages import StoredFile
from storage.records.people import Person
from storage.records.sessions import Thread


class PostKind(StrEnum):
    """What a post is for."""

    REPLY = auto()
    PROMPT = auto()
    """A request to approve a tool call. Its text must be shown exactly."""
    QUESTION = auto()
    """A prompt in the model's own words: a question or a plan."""
    NOTICE = auto()


@dataclass(frozen=True, slots=True)
class CallProgress:
    """The line that shows one tool call's progress in a draft."""

    key: str
    label: str
    state: Literal["pending", "running", "done", "failed"]


@dataclass(frozen=True, slots=True)
class PostContent:
    """What a post should show: Markdown text, a plain footer under it, and the choices of an open prompt, if any."""

    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False
    """Whether the prompt offers "for this session"."""
    options: tuple[str, ...] | None = None
    """The choices of an open question. None if the choices are to approve and to deny."""
    progress: tuple[CallProgress, ...] = ()
    notify: tuple[str, ...] = ()
    """The ids of the people to mention under the text."""
    names: tuple[Person, ...] = ()
    """The people for whom `@Name` in the text becomes a mention."""
    file: StoredFile | None = None


@dataclass(frozen=True, slots=True)
class PostPart:
    """One platform message of a post. A long post is split into several parts."""

    number: int
    marker: str
    digest: str
    """A hash of the content that was last sent."""
    ref: str | None = None
    """The platform's id for the message. It is None from just before the send until the platform answers."""


@dataclass(frozen=True, slots=True)
class OutboxEntry:
    """A post in the outbox: something that a thread should show, and the messages that show it so far."""

    marker: str
    """The post's unique id."""
    thread: Thread
    kind: PostKind
    content: PostContent
    created_at: float
    session_id: str | None = None
    draft: bool = False
    private_to: str | None = None
    """The only person who gets the post. With no place, the post is a DM, and gets its place when it is first sent."""
    handle: str | None = None
    """The channel's own way to reply to the requester, such as a slash command's response URL."""
    opens_thread: bool = False
    unless_in: str = ""
    """The id of a place. The DM is not sent if its recipient is a member of that place."""
    requester: str = ""
    turn_id: str = ""
    """The turn that this post is the reply of."""
    revision: int = 1
    """Goes up with each change of the content."""
    parts: tuple[PostPart, ...] = ()
    automation: str = ""
    """The webhook route, job or app that the post is made for. Empty if it is made for a person."""
    leader: str | None = None
    """If several posts share one message, the marker of the first. That post is sent for all of them."""

    @property
    def is_follower(self) -> bool:
        """Whether this post is shown in another post's message."""
        return self.leader not in (None, self.marker)
