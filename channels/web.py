"""The web chat. Its page reads the outbox itself, so a post is shown as soon as it is stored."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from channels.base import ChannelLimits, Decision, Inbound, Inbox, PlainChannel, Post, Profile, Unreachable

_NAMES = {"web:api": "API"}


@dataclass(frozen=True, slots=True)
class GatewayMessage(Inbound):
    """A message that another protocol's client has sent to one agent. It is never a command."""

    agent: str = ""
    history: tuple[tuple[str, str], ...] = ()
    """What the client says came before, each with its role."""
    answers: str = ""
    """The id of the question that it is for. Without one it gets a turn of its own."""


def web_place_of(person: str) -> str:
    """Each person has a place of their own."""
    return person if person.startswith("web:") else f"web:{person}"


class WebChannel(PlainChannel):
    allowance = ChannelLimits(draft_seconds=0.08)

    def __init__(self, inbox: Inbox) -> None:
        super().__init__("web", inbox, {})
        self.look_up: Callable[[str], Awaitable[Profile]] | None = None
        """For people who have signed in as their identity on another platform."""

    async def submit_message(self, person: str, message: str, text: str, thread: str = "") -> None:
        """The sender chooses the message's id, so that it can safely send again."""
        await self.inbox.accept([Inbound(web_place_of(person), thread, message, person, text, direct=True)])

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
