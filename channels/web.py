"""The web chat. Its page reads the outbox itself, so a post is shown as soon as it is stored."""

from channels.contract import Allowance, Decision, Inbound, Inbox, Post, Profile
from channels.plain import PlainChannel


class WebChannel(PlainChannel):
    allowance = Allowance(draft_seconds=0.08)

    def __init__(self, inbox: Inbox) -> None:
        super().__init__("web", inbox, {})

    async def say(self, person: str, message: str, text: str) -> None:
        """The page chooses the message's id, so that it can safely send again."""
        await self.inbox.accept([Inbound(person, "", message, person, text, direct=True)])

    async def decide(self, decision: Decision) -> None:
        await self.inbox.accept([decision])

    async def profile(self, place: str, person: str) -> Profile:
        return Profile("Operator")

    async def create(self, post: Post) -> str:
        return post.marker
