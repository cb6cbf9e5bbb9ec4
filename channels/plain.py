"""The least that a channel can be: it hands in messages, and sends finished posts."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from channels.contract import Allowance, Inbox, Post, Profile


class PlainChannel(ABC):
    allowance = Allowance(draft_seconds=None, whispers=False)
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
