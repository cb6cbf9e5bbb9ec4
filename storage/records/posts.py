"""What threads should show."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

from storage.records.messages import File
from storage.records.people import Person
from storage.records.sessions import Thread


class PostKind(StrEnum):
    REPLY = auto()
    PROMPT = auto()
    """A call to approve. Its text must be shown exactly."""
    QUESTION = auto()
    """A prompt in the model's own words: a question, or a plan."""
    NOTICE = auto()


@dataclass(frozen=True, slots=True)
class Progress:
    """One call's line in a draft."""

    key: str
    label: str
    state: Literal["pending", "running", "done", "failed"]


@dataclass(frozen=True, slots=True)
class Content:
    """What a post should show: Markdown, a plain line under it, and perhaps an open prompt's choices."""

    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False
    options: tuple[str, ...] | None = None
    """An open question's choices. None where the choices are to approve and to deny."""
    progress: tuple[Progress, ...] = ()
    notify: tuple[str, ...] = ()
    """People to mention under the text."""
    names: tuple[Person, ...] = ()
    """People for whom `@Name` in the text is a mention."""
    file: File | None = None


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
    """With no place, it is a DM to this person, and gets its place when it is first sent."""
    handle: str | None = None
    """The channel's own way back to whoever asked, such as a slash command's response URL."""
    opens_thread: bool = False
    unless_in: str = ""
    """A DM is not sent to a member of this place."""
    requester: str = ""
    turn_id: str = ""
    """The turn whose reply it is."""
    revision: int = 1
    parts: tuple[Part, ...] = ()
    automation: str = ""
    """The webhook route, job or app for which it is posted. Empty if it is for a person."""
    leader: str | None = None
    """If it shares a message with other posts, the marker of the first of them, which is sent for all."""

    @property
    def is_follower(self) -> bool:
        """Whether another post's message shows it."""
        return self.leader not in (None, self.marker)
