"""The channel of the web chat and the HTTP API. Their clients read the outbox, so a post shows once it is stored."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from channels.base import ChannelLimits, Decision, Inbound, Inbox, PlainChannel, Post, Profile, Unreachable

_NAMES = {"web:api": "API"}


@dataclass(frozen=True, slots=True)
class GatewayMessage(Inbound):
    """A message that a client of another protocol, such as A2A, has sent to one agent. It is never a command."""

    agent: str = ""
    history: tuple[tuple[str, str], ...] = ()
    """The earlier conversation as the client reports it, in (role, text) pairs."""
    answers: str = ""
    """The id of the question that this message answers. Without one, the message gets a turn of its own."""


def web_place_of(person: str) -> str:
    """Return a person's place on the web channel. Each person has a place of their own."""
    return person if person.startswith("web:") else f"web:{person}"


class WebChannel(PlainChannel):
    """The channel for HTTP clients. Request handlers submit events through it, and it has nothing to send."""

    allowance = ChannelLimits(draft_seconds=0.08)

    def __init__(self, inbox: Inbox) -> None:
        super().__init__("web", inbox, {})
        self.look_up: Callable[[str], Awaitable[Profile]] | None = None
        """Looks up the profile of a person who has signed in with their identity on another platform."""

    async def submit_message(self, person: str, message: str, text: str, thread: str = "") -> None:
        """Put a message into the inbox. The sender chooses its id, `message`, and so can safely send it again."""
        place = web_place_of(person)
        event = Inbound(place=place, thread=thread, message=message, sender=person, text=text, direct=True)
        await self.inbox.accept([event])

    async def submit_decision(self, decision: Decision) -> None:
        await self.inbox.accept([decision])

    async def profile(self, place: str, person: str) -> Profile:
        if person.startswith("web:"):
            return Profile(_NAMES.get(person, "Operator"))
        if not self.look_up:
            raise Unreachable("the other platforms are not up yet")
        return await self.look_up(person)

    async def create(self, post: Post) -> str:
        return post.marker
