"""What a channel hands in, what it is asked to show, and the ways in which showing can fail."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from aiohttp import web


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    media_type: str
    size: int
    """As the sender claims."""
    locator: str
    """Whatever the channel needs to download it."""
    voice: bool = False
    """Whether it was recorded in the client, as a voice note."""
    id: str = ""
    """Set where a file can be deleted apart from its message."""


@dataclass(frozen=True, slots=True)
class Inbound:
    """A message. `thread` is where its answer belongs: a thread's root, or empty for the top level."""

    place: str
    thread: str
    message: str
    sender: str
    text: str
    mentioned: bool = False
    direct: bool = False
    from_bot: bool = False
    slash: bool = False
    """A slash command, which nobody else saw and which has no thread yet."""
    handle: str | None = None
    """The channel's own way to answer the sender privately. It comes back as `Post.handle`."""
    button: bool = False
    """A command that a click stands for, so nobody wrote anything."""
    revision: str = ""
    """Set if this is the author's edit of `message`."""
    overtaken: bool = False
    """It was missed in an outage and must not be acted on: it is `too_old`, or its order with a command was lost."""
    files: tuple[Attachment, ...] = ()
    people: tuple[str, ...] = ()
    """Others whom it mentions. The text may hold their bare ids, after an `@`."""
    places: tuple[str, ...] = ()
    """Places whose ids the text holds, after a `#`."""
    quoted: tuple["Inbound", ...] = ()
    """What it replies to, or forwards."""
    alias: str = ""
    """The name of a sender who can't be looked up, such as an integration."""
    app: str = ""
    """The sender's other id, where a bot has two."""
    app_name: str = ""
    """The name of `app`, through which a person may have posted."""
    send_id: str = ""
    """The client's own id for the send. A send that the client repeats can become two messages with this one id."""
    too_old: bool = False
    """It was missed in an outage so long ago that it may no longer be wanted."""
    late: bool = False
    """It was missed in an outage, and a later message of its author's came before it."""
    unreadable: tuple[str, ...] = ()
    """Its parts that could not be read, each as plain words that follow "I could not read"."""


PromptChoice = Literal["approve", "session", "deny", "answer"]


@dataclass(frozen=True, slots=True)
class Decision:
    """A click or a reaction on a prompt."""

    place: str
    thread: str
    message: str
    sender: str
    prompt_id: str
    choice: PromptChoice
    text: str = ""
    """The reason for a denial, or the answer."""


@dataclass(frozen=True, slots=True)
class MessageDeletion:
    """A message that was deleted, or files that were deleted from one. What the platform no longer says is empty."""

    place: str
    thread: str
    message: str
    sender: str
    files: tuple[str, ...] = ()
    """The ids of the deleted files, if the message itself stays."""
    files_left: tuple[str, ...] | None = None
    """The names of the message's other files, if the platform says."""
    quotes_left: tuple[str, ...] | None = None
    """Set if forwards or previews went with the `files`: the texts of those that the message still has."""


@dataclass(frozen=True, slots=True)
class UndecryptableMessage:
    """A message that can't be decrypted so far."""

    place: str
    thread: str
    message: str
    sender: str
    direct: bool


@dataclass(frozen=True, slots=True)
class Rating:
    """A 👍 or a 👎 on the message `target`. Taken back, it comes again with the `value` 0, or as a `MessageDeletion`."""

    place: str
    thread: str
    message: str
    """Stands for this person's reaction."""
    sender: str
    target: str
    value: int
    at: float


ChannelEvent = Inbound | Decision | MessageDeletion | UndecryptableMessage | Rating
ChannelPostKind = Literal["reply", "prompt", "question", "notice"]
WorkState = Literal["working", "waiting"]


@dataclass(frozen=True, slots=True)
class ThreadHistory:
    """A thread's messages, oldest first."""

    messages: Sequence[Inbound]
    complete: bool
    left_out: int = 0
    """How many replies were left out for the thread's length, if the platform tells."""


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    guest: bool = False
    timezone: str = ""
    gone: bool = False
    """Whether the account is deactivated."""


@dataclass(frozen=True, slots=True)
class ProgressLine:
    key: str
    label: str
    state: Literal["pending", "running", "done", "failed"]

    def __str__(self) -> str:
        return {"pending": "○ {}", "running": "◐ {}…", "done": "✓ {}", "failed": "✗ {}"}[self.state].format(self.label)


@dataclass(frozen=True, slots=True)
class FileUpload:
    name: str
    media_type: str
    path: Path

    async def read(self) -> bytes:
        try:
            return await asyncio.to_thread(self.path.read_bytes)
        except OSError as error:
            raise Refused(f"the file can't be read: {error.strerror}") from None


@dataclass(frozen=True, slots=True)
class Post:
    """One message to show: Markdown, a plain line under it, and the choices of a prompt that is open."""

    marker: str
    place: str
    thread: str
    kind: ChannelPostKind
    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False
    draft: bool = False
    private_to: str | None = None
    handle: str | None = None
    created_at: float = 0
    options: tuple[str, ...] | None = None
    """An open question's choices. None where the choices are to approve and to deny."""
    progress: tuple[ProgressLine, ...] = ()
    notify: tuple[str, ...] = ()
    """People to mention under the text."""
    names: tuple[tuple[str, str], ...] = ()
    """Each name for which `@Name` in the text is a mention, with its person."""
    file: FileUpload | None = None
    """With a file, the post is that file and nothing else."""
    requester: str = ""


@dataclass(frozen=True, slots=True)
class ChannelLimits:
    """What the platform lets one account do, as far as is known before it says 429."""

    draft_seconds: float | None
    """The least time between two drafts of one reply. None if replies are not streamed."""
    per_second: float = 1e6
    burst: float = 1e6
    shared: bool = False
    """Whether new messages spend this allowance too, and not only edits."""
    prompt_cost: int = 1
    whispers: bool = True
    """Whether a private post is cheap and unobtrusive."""
    marks_bots: bool = True
    """Whether a bot's messages can always be told from a person's."""
    shows_work: bool = False
    """Whether it has a use for `show_work`."""


class ChannelError(Exception):
    pass


class RateLimited(ChannelError):
    """The platform did nothing, and asks for a pause."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"rate limited for {seconds:g} s")
        self.seconds = seconds


class Unreachable(ChannelError):
    """It may work later. If this was a send, nobody knows whether it arrived."""

    def __init__(self, cause: str, seconds: float | None = None, *, lasting: bool = False) -> None:
        """`lasting` is whether waiting will probably not help, so that only a few more tries are worth it."""
        super().__init__(cause)
        self.lasting = lasting
        self.seconds = seconds


class Refused(ChannelError):
    """The platform did nothing, and would refuse again."""


class UneditableError(Refused):
    """The message is gone or locked, but a new one could take its place."""


class Inbox(Protocol):
    async def accept(self, events: Sequence[ChannelEvent], cursor: str | None = None) -> None:
        """Commit the events and the cursor together. Acknowledge nothing before this returns."""

    async def cursor(self) -> str | None: ...

    async def live_threads(self, since: float, most: int) -> list[tuple[str, str]]:
        """The places and threads that have had a turn since then, the latest first."""

    def admits(self, person: str) -> bool:
        """Whether this person may use the bot, and so invite it."""


class Channel(Protocol):
    """A `ref` is whatever the channel needs to find one of its messages again."""

    account: str
    allowance: ChannelLimits

    @property
    def problem(self) -> str | None:
        """Why it is not connected, if it is not."""

    async def run(self) -> None:
        """Stay connected and feed the inbox, until cancelled. In a cluster it may then be called again."""

    async def profile(self, place: str, person: str) -> Profile: ...

    def split(self, text: str) -> list[str]:
        """Markdown in pieces that each fit a message."""

    async def create(self, post: Post) -> str: ...

    async def edit(self, ref: str, post: Post) -> None: ...

    async def delete(self, place: str, ref: str) -> None: ...

    async def find(self, post: Post) -> list[str]:
        """The messages that carry the post's marker. Always empty where `create` makes no twins."""


@runtime_checkable
class GroupChannel(Protocol):
    """A channel with places that people share."""

    async def place_names(self, place: str, *, titles: bool) -> tuple[str, ...]:
        """Each name that the config could have for it, its own first. Those with `#` only if `titles` is set."""

    async def find_place(self, name: str, *, sure: bool) -> str | None:
        """The place that the config's `name` stands for, or None if this account knows of none.

        If it is `sure` that no other account could be meant, an id need not be checked.
        """

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        """Its thread's first message, and the last ones before it."""

    async def download(self, file: Attachment, write: Callable[[bytes], None]) -> None:
        """Whatever `write` raises ends the download. The message of a `Refused` is shown to people."""

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        """The place of a DM with them, or None if they are a member of that other place."""

    async def acknowledge(self, event: Inbound) -> None:
        """Show that this message was taken, if the platform has a cheap way."""

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        """Show in which places and threads there is work. It is told at each change, and every few seconds."""


@runtime_checkable
class HasUserGroups(Protocol):
    async def groups(self) -> Mapping[str, Sequence[str]]:
        """Each user group's members, under the name that the config has for it."""


@runtime_checkable
class FindsMissedChanges(Protocol):
    """A channel whose platform never tells of the edits and deletions that happened while it was not connected."""

    def connected_at(self) -> float:
        """When it last connected, or 0 if it never has."""

    async def missed_changes(
        self, place: str, thread: str, stored: Mapping[str, float]
    ) -> list[MessageDeletion | Inbound]:
        """The deletions and edits of these messages of a thread, each since the time that it is given with."""


@runtime_checkable
class HasRoutes(Protocol):
    """A channel whose platform calls it over HTTP."""

    def routes(self) -> list[web.RouteDef]: ...


class PlainChannel(ABC):
    allowance = ChannelLimits(draft_seconds=None, whispers=False)
    problem: str | None = None

    def __init__(self, account: str, inbox: Inbox, options: Mapping[str, Any]) -> None:
        self.account = account
        self.inbox = inbox
        self.options = options

    @abstractmethod
    async def create(self, post: Post) -> str:
        """Send it, and give whatever finds the message again."""

    async def run(self) -> None:
        await asyncio.Future()

    async def profile(self, place: str, person: str) -> Profile:
        return Profile(person.rpartition(":")[2])

    def split(self, text: str) -> list[str]:
        return [text]

    async def edit(self, ref: str, post: Post) -> None:
        return None

    async def delete(self, place: str, ref: str) -> None:
        return None

    async def find(self, post: Post) -> list[str]:
        return []
