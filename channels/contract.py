"""What a channel hands in, what it is asked to show, and the ways in which showing can fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from aiohttp import web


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


@dataclass(frozen=True, slots=True)
class Decision:
    """A click or a reaction on a prompt."""

    place: str
    thread: str
    message: str
    sender: str
    prompt_id: str
    choice: Literal["approve", "session", "deny"]


Event = Inbound | Decision
Kind = Literal["reply", "prompt", "notice"]


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    guest: bool = False


@dataclass(frozen=True, slots=True)
class Post:
    """One message to show: Markdown, a plain line under it, and the choices of a prompt that is open."""

    marker: str
    place: str
    thread: str
    kind: Kind
    text: str
    footer: str = ""
    prompt_id: str | None = None
    grantable: bool = False
    draft: bool = False
    private_to: str | None = None
    handle: str | None = None
    created_at: float = 0


@dataclass(frozen=True, slots=True)
class Allowance:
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


class ChannelError(Exception):
    pass


class RateLimited(ChannelError):
    """The platform did nothing, and asks for a pause."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"rate limited for {seconds:g} s")
        self.seconds = seconds


class Unreachable(ChannelError):
    """It may work later. If this was a send, nobody knows whether it arrived."""

    def __init__(self, cause: str, seconds: float | None = None) -> None:
        super().__init__(cause)
        self.seconds = seconds


class Refused(ChannelError):
    """The platform did nothing, and would refuse again."""


class Uneditable(Refused):
    """The message is gone or locked, but a new one could take its place."""


class Inbox(Protocol):
    async def accept(self, events: Sequence[Event], cursor: str | None = None) -> None:
        """Commit the events and the cursor together. Acknowledge nothing before this returns."""

    async def cursor(self) -> str | None: ...

    def admits(self, person: str) -> bool:
        """Whether this person may use the bot, and so invite it."""


class Channel(Protocol):
    """A `ref` is whatever the channel needs to find one of its messages again."""

    account: str
    allowance: Allowance

    @property
    def problem(self) -> str | None:
        """Why it is not connected, if it is not."""

    async def run(self) -> None:
        """Stay connected and feed the inbox, until cancelled."""

    async def profile(self, place: str, person: str) -> Profile: ...

    def split(self, text: str) -> list[str]:
        """Markdown in pieces that each fit a message."""

    async def create(self, post: Post) -> str: ...

    async def edit(self, ref: str, post: Post) -> None: ...

    async def delete(self, place: str, ref: str) -> None: ...

    async def find(self, post: Post) -> list[str]:
        """The messages that carry the post's marker. Always empty where `create` makes no twins."""


@runtime_checkable
class HasRoutes(Protocol):
    """A channel whose platform calls it over HTTP."""

    def routes(self) -> list[web.RouteDef]: ...
