"""The interface between the bot and a platform: incoming events, outgoing posts, errors and the channel protocols.

A "channel" is the adapter for one account on one platform. A "place" is where people talk there, such as a Slack
channel, a Matrix room or a DM. Every channel implements `Channel`. The other protocols here are optional abilities,
which the bot detects with `isinstance`.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from aiohttp import web


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that came with an incoming message. It is not downloaded until the bot asks for it."""

    name: str
    media_type: str
    size: int
    """The size in bytes, as the sender claims it."""
    locator: str
    """Whatever the channel needs to download the file."""
    voice: bool = False
    """Whether the file was recorded in the client, as a voice note."""
    id: str = ""
    """The file's own id, on a platform where a file can be deleted apart from its message."""


@dataclass(frozen=True, slots=True)
class Inbound:
    """An incoming message."""

    place: str
    thread: str
    """Where the answer belongs: the id of a thread's root, or empty for the top level."""
    message: str
    """The platform's id of the message."""
    sender: str
    text: str
    mentioned: bool = False
    """Whether the message mentions the bot."""
    direct: bool = False
    """Whether the message was written in a DM with the bot."""
    from_bot: bool = False
    slash: bool = False
    """Whether this is a slash command, which nobody else saw and which has no thread yet."""
    handle: str | None = None
    """The channel's own way to answer the sender privately. It comes back as `Post.handle`."""
    button: bool = False
    """Whether this is a command that a button click stands for, so that nobody wrote anything."""
    revision: str = ""
    """The id of the edit, if this is the author's edit of `message`."""
    overtaken: bool = False
    """Whether the message was missed in an outage and must not be acted on.

    Either it is `too_old`, or its order relative to a command was lost.
    """
    files: tuple[Attachment, ...] = ()
    people: tuple[str, ...] = ()
    """The other people whom the message mentions. The text may hold their bare ids, after an `@`."""
    places: tuple[str, ...] = ()
    """The places whose ids the text holds, after a `#`."""
    quoted: tuple["Inbound", ...] = ()
    """The messages that this message replies to or forwards."""
    alias: str = ""
    """The name of a sender who can't be looked up, such as an integration."""
    app: str = ""
    """The sender's second id, on a platform where a bot has both a user id and an app id."""
    app_name: str = ""
    """The name of `app`. A person may have posted through that app."""
    send_id: str = ""
    """The client's own id for the send. If the client repeats a send, two messages can share this id."""
    too_old: bool = False
    """Whether the message was missed in an outage so long ago that it may no longer be wanted."""
    late: bool = False
    """Whether the message was missed in an outage, and a later message by its author arrived first."""
    unreadable: tuple[str, ...] = ()
    """The parts of the message that could not be read. Each is a phrase that follows "I could not read"."""


PromptChoice = Literal["approve", "session", "deny", "answer"]


@dataclass(frozen=True, slots=True)
class Decision:
    """A person's click or reaction on an approval prompt or a question."""

    place: str
    thread: str
    message: str
    sender: str
    prompt_id: str
    choice: PromptChoice
    text: str = ""
    """The reason for a denial, or the answer to a question."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageDeletion:
    """The deletion of a message, or of files from a message. A field that the platform does not report is empty."""

    place: str = ""
    thread: str = ""
    message: str = ""
    sender: str = ""
    files: tuple[str, ...] = ()
    """The ids of the deleted files, if the message itself stays."""
    files_left: tuple[str, ...] | None = None
    """The names of the message's remaining files, if the platform reports them."""
    quotes_left: tuple[str, ...] | None = None
    """The texts of the remaining forwards and previews, if some were removed along with the `files`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UndecryptableMessage:
    """An encrypted message whose key has not arrived so far."""

    place: str
    thread: str
    message: str
    sender: str
    direct: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rating:
    """A 👍 or 👎 reaction on the message `target`.

    When the reaction is removed, the channel reports it again with the `value` 0, or as a `MessageDeletion`.
    """

    place: str
    thread: str
    message: str
    """An id for this person's reaction."""
    sender: str
    target: str
    value: int
    at: float


ChannelEvent = Inbound | Decision | MessageDeletion | UndecryptableMessage | Rating
"""Anything that a channel puts into the inbox."""
ChannelPostKind = Literal["reply", "prompt", "question", "notice"]
WorkState = Literal["working", "waiting"]
"""What the bot is doing in a thread, for the platform's status indicator."""


@dataclass(frozen=True, slots=True)
class ThreadHistory:
    """The earlier messages of a thread, oldest first."""

    messages: Sequence[Inbound]
    complete: bool
    left_out: int = 0
    """How many replies were left out because the thread is too long, if the platform reports that."""


@dataclass(frozen=True, slots=True)
class Profile:
    """What a platform knows about a person."""

    name: str
    guest: bool = False
    timezone: str = ""
    gone: bool = False
    """Whether the account is deactivated."""


@dataclass(frozen=True, slots=True)
class ProgressLine:
    """One line in the list of steps that is shown under a draft."""

    key: str
    label: str
    state: Literal["pending", "running", "done", "failed"]

    def __str__(self) -> str:
        return {"pending": "○ {}", "running": "◐ {}…", "done": "✓ {}", "failed": "✗ {}"}[self.state].format(self.label)


@dataclass(frozen=True, slots=True)
class FileUpload:
    """A local file that the bot posts."""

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
    """One message for a channel to show: Markdown text, a plain footer, and the choices of an open prompt."""

    marker: str
    """The post's unique id. A channel attaches it to the message, so that a repeated send can be recognised."""
    place: str
    thread: str
    kind: ChannelPostKind
    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False
    """Whether the prompt also offers "Approve for this session"."""
    draft: bool = False
    """Whether the text is still being written, so that edits will follow."""
    private_to: str | None = None
    """The only person who may see the post, if it is private."""
    handle: str | None = None
    created_at: float = 0
    options: tuple[str, ...] | None = None
    """The choices of an open question. None for an approval prompt, whose choices are to approve and to deny."""
    progress: tuple[ProgressLine, ...] = ()
    notify: tuple[str, ...] = ()
    """The people to mention under the text."""
    names: tuple[tuple[str, str], ...] = ()
    """Pairs of a name and a person's id. `@Name` in the text becomes a mention of that person."""
    file: FileUpload | None = None
    """A file to upload. A post with a file shows that file and nothing else."""
    requester: str = ""


@dataclass(frozen=True, slots=True)
class ChannelLimits:
    """The rate limits and abilities of one account, as far as they are known before the platform answers 429."""

    draft_seconds: float | None
    """The shortest time between two drafts of one reply. None if replies are not streamed."""
    _: KW_ONLY
    per_second: float = 1e6
    burst: float = 1e6
    shared: bool = False
    """Whether new messages count against `per_second` too, and not only edits."""
    prompt_cost: int = 1
    """How many requests it takes to post an approval prompt."""
    has_private_replies: bool = True
    """Whether a private post is cheap and unobtrusive."""
    marks_bots: bool = True
    """Whether a bot's messages can always be told from a person's."""
    shows_work: bool = False
    """Whether the channel does anything in `GroupChannel.show_work`."""


class ChannelError(Exception):
    """The base class of the errors that a channel raises when a call to its platform fails."""


class RateLimited(ChannelError):
    """The platform did nothing, and asks for a pause of `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"rate limited for {seconds:g} s")
        self.seconds = seconds


class Unreachable(ChannelError):
    """The call failed, but may work later. If the call was a send, nobody knows whether the message arrived."""

    def __init__(self, cause: str, seconds: float | None = None, *, lasting: bool = False) -> None:
        """`seconds` is how long to wait. `lasting` means that waiting will hardly help, so few retries are worth it."""
        super().__init__(cause)
        self.lasting = lasting
        self.seconds = seconds


class Refused(ChannelError):
    """The platform did nothing, and would refuse the same call again."""


class UneditableError(Refused):
    """The message to edit is deleted or locked, but a new message could take its place."""


class Inbox(Protocol):
    """The durable queue into which a channel puts its incoming events."""

    async def accept(self, events: Sequence[ChannelEvent], cursor: str | None = None) -> None:
        """Commit the events and the cursor together. Do not acknowledge an event before this returns."""

    async def cursor(self) -> str | None:
        """Return the position in the platform's event stream that was last given to `accept`."""

    async def live_threads(self, since: float, most: int) -> list[tuple[str, str]]:
        """Return up to `most` (place, thread) pairs that have had a turn since that time, the latest first."""

    def admits(self, person: str) -> bool:
        """Return whether this person may use the bot, and therefore may invite it."""


class Channel(Protocol):
    """The adapter for one account on one platform: it feeds the inbox, and shows posts.

    A `ref` is whatever string the channel needs to find one of its own messages again.
    """

    account: str
    allowance: ChannelLimits

    @property
    def problem(self) -> str | None:
        """Why the channel is not connected, or None if it is."""

    async def run(self) -> None:
        """Stay connected and feed the inbox until cancelled. In a cluster, this may be called again afterwards."""

    async def profile(self, place: str, person: str) -> Profile:
        """Look a person up, as they appear in this place."""

    def split(self, text: str) -> list[str]:
        """Split Markdown into pieces that each fit into one message."""

    async def create(self, post: Post) -> str:
        """Send the post as a new message, and return its `ref`."""

    async def edit(self, ref: str, post: Post) -> None:
        """Make a message show this post."""

    async def delete(self, place: str, ref: str) -> None:
        """Delete one of the bot's messages."""

    async def find(self, post: Post) -> list[str]:
        """Return the refs of the messages that carry the post's marker, after a send with an unknown result.

        The list is always empty on a platform where a repeated `create` makes no duplicate.
        """


@runtime_checkable
class GroupChannel(Protocol):
    """A channel whose places are shared by several people, as on Slack and Matrix."""

    async def place_names(self, place: str, *, titles: bool) -> tuple[str, ...]:
        """Return every name that the config could use for the place, its own id first.

        Names with a `#` are included only if `titles` is set.
        """

    async def find_place(self, name: str, *, sure: bool) -> str | None:
        """Return the place that a name in the config stands for, or None if this account knows no such place.

        `sure` means that no other account could be meant, so an id need not be checked.
        """

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        """Return the first message of the event's thread, and up to `most` replies that came just before the event."""

    async def download(self, file: Attachment, write: Callable[[bytes], None]) -> None:
        """Pass the file's content to `write`, chunk by chunk.

        An exception from `write` ends the download. The message of a `Refused` is shown to people.
        """

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        """Return the place of a DM with the person, or None if they are a member of the place `unless_in`."""

    async def acknowledge(self, event: Inbound) -> None:
        """Show that the bot has accepted this message, if the platform has a cheap way to do so."""

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        """Show in which (place, thread) pairs the bot is busy. This is called at each change, and every few seconds."""


@runtime_checkable
class HasUserGroups(Protocol):
    """A channel whose platform has user groups that the config can name."""

    async def groups(self) -> Mapping[str, Sequence[str]]:
        """Return the members of each user group, under the name that the config uses for the group."""


@runtime_checkable
class FindsMissedChanges(Protocol):
    """A channel whose platform never reports the edits and deletions made while the bot was disconnected."""

    def connected_at(self) -> float:
        """Return when the channel last connected, or 0 if it never has."""

    async def missed_changes(
        self, place: str, thread: str, stored: Mapping[str, float]
    ) -> list[MessageDeletion | Inbound]:
        """Return the deletions and edits of a thread's messages. `stored` maps each message to when it was stored."""


@runtime_checkable
class HasRoutes(Protocol):
    """A channel whose platform delivers events over HTTP."""

    def routes(self) -> list[web.RouteDef]: ...


class PlainChannel(ABC):
    """The base class for a simple channel, which puts messages into the inbox and sends finished posts.

    A subclass implements `create`, and usually `run`. `Channel` describes each method.
    """

    allowance = ChannelLimits(draft_seconds=None, has_private_replies=False)
    problem: str | None = None

    def __init__(self, account: str, inbox: Inbox, options: Mapping[str, Any]) -> None:
        self.account = account
        self.inbox = inbox
        self.options = options

    @abstractmethod
    async def create(self, post: Post) -> str:
        """Send the post, and return a string by which the message can be found again."""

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
