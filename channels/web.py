"""The web chat. Its page reads the outbox itself, so a post is shown as soon as it is stored."""

import asyncio

from channels.contract import Allowance, Decision, Inbound, Inbox, Post, Profile


class WebChannel:
    account = "web"
    allowance = Allowance(draft_seconds=0.08)
    problem: str | None = None

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    async def say(self, person: str, message: str, text: str) -> None:
        """The page chooses the message's id, so that it can safely send again."""
        await self._inbox.accept([Inbound(person, "", message, person, text, direct=True)])

    async def decide(self, decision: Decision) -> None:
        await self._inbox.accept([decision])

    async def run(self) -> None:
        await asyncio.Future()

    async def profile(self, place: str, person: str) -> Profile:
        return Profile("Operator")

    def split(self, text: str) -> list[str]:
        return [text]

    async def create(self, post: Post) -> str:
        return post.marker

    async def edit(self, ref: str, post: Post) -> None:
        pass

    async def delete(self, place: str, ref: str) -> None:
        pass

    async def find(self, post: Post) -> list[str]:
        return []
