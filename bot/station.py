"""This process among the others. Here it is alone, and holds every account; `bot.cluster` has the other kind."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any

from agent.dispatch.contract import Dispatcher
from agent.dispatch.facts import Observer
from agent.dispatch.local import LocalDispatcher
from agent.models.slots import Slots
from channels.contract import Channel
from storage.database import Database

Duty = Callable[[], Awaitable[None]]


class Station:
    def __init__(self, db: Database, accounts: Collection[str], observers: Sequence[Observer]) -> None:
        self.db = db
        self.dispatcher: Dispatcher = LocalDispatcher(db, accounts, observers)
        self._slots: dict[str, Slots] = {}

    def slots(self, upstream: str, count: int) -> Slots:
        """The same object after a reload, so that the calls that are running still count."""
        if upstream not in self._slots:
            self._slots[upstream] = self._new_slots(upstream, count)
        self._slots[upstream].resize(count)
        return self._slots[upstream]

    def _new_slots(self, upstream: str, count: int) -> Slots:
        return Slots(count)

    def adopt(self, channel: Channel) -> Channel:
        """The channel, fit for use whoever holds its account."""
        return channel

    def db_of(self, account: str) -> Database:
        """For the writes that only the account's holder may make."""
        return self.db

    async def hold(self, account: str, duty: Duty) -> None:
        """Do the duty whenever this process holds the account."""
        await duty()

    async def join(self) -> list[Coroutine[Any, Any, None]]:
        """Gives the loops that keep its place among the others."""
        return []

    async def leave(self) -> None:
        return None
