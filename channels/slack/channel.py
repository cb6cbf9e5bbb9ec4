"""The Slack channel."""

from collections.abc import Callable, Mapping, Sequence

from aiohttp import web

from channels.contract import (
    Allowance,
    Attachment,
    Deletion,
    Earlier,
    Event,
    Inbound,
    Inbox,
    Post,
    Profile,
    Work,
)
from channels.slack import blocks, files, history, streams
from channels.slack.api import Api
from channels.slack.archive import SlackArchive
from channels.slack.changes import changes
from channels.slack.lookup import Lookup
from channels.slack.manifest import route_of
from channels.slack.messages import MessageReader
from channels.slack.receiver import Receiver
from channels.slack.sending import Sender
from channels.slack.settings import SlackApp
from channels.slack.signs import Signs
from channels.slack.thread_cache import ThreadCache
from channels.splitting import split


class SlackChannel:
    def __init__(self, settings: SlackApp, inbox: Inbox, account: str = "slack") -> None:
        self.account = account
        draft_seconds = None if settings.streaming == "off" else 1.0
        # 10 edits at once and 40 a minute after that stay within Slack's 50 in any minute.
        self.allowance = Allowance(draft_seconds, per_second=40 / 60, burst=10, shows_work=settings.agent_pane)
        self._native = settings.streaming == "native"
        self._agent_pane = settings.agent_pane
        self._api = Api(settings)
        self._lookup = Lookup(self._api)
        self.archive = SlackArchive(self._api, self._lookup)
        self._signs = Signs(self._api, agent_pane=settings.agent_pane)
        self._sender = Sender(self._api, self._lookup, streams.Streams(self._api, self._signs), native=self._native)
        self._threads = ThreadCache()
        self._receiver = Receiver(settings, self._api, self._lookup, inbox, self._threads, self._heard)

    @property
    def problem(self) -> str | None:
        return self._api.health.problem or self._receiver.problem

    def routes(self) -> list[web.RouteDef]:
        return self._receiver.routes(route_of(self.account))

    async def run(self) -> None:
        async with self._api.open():
            await self._receiver.run()

    # Reading

    async def profile(self, place: str, person: str) -> Profile:
        return await self._lookup.profile(person)

    async def place_names(self, place: str, *, titles: bool) -> tuple[str, ...]:
        return await self._lookup.place_names(place, titles=titles)

    async def find_place(self, name: str, *, sure: bool) -> str | None:
        return await self._lookup.find_place(name.removeprefix("slack:"), sure=sure)

    async def groups(self) -> Mapping[str, Sequence[str]]:
        return await self._lookup.groups()

    async def earlier(self, event: Inbound, most: int) -> Earlier:
        return await history.earlier(self._api, await self._reader(), self._threads, event, most)

    def connected_at(self) -> float:
        return self._receiver.connected_at

    async def changes(self, place: str, thread: str, stored: Mapping[str, float]) -> list[Deletion | Inbound]:
        return await changes(self._api, await self._reader(), self._threads, place, thread, stored)

    async def download(self, file: Attachment, write: Callable[[bytes], None]) -> None:
        await files.download(self._api, file, write)

    async def find(self, post: Post) -> list[str]:
        return [] if post.private_to else await history.find(self._api, post)

    # Writing

    async def acknowledge(self, event: Inbound) -> None:
        await self._signs.acknowledge(event)

    async def show_work(self, threads: Mapping[tuple[str, str], Work]) -> None:
        await self._signs.show_work(threads)

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        return await self._lookup.open_direct(person, unless_in)

    def split(self, text: str) -> list[str]:
        return split(text, streams.MAX_BYTES if self._native else blocks.MAX_BYTES, blocks.measure)

    async def create(self, post: Post) -> str:
        return await self._sender.create(post)

    async def edit(self, ref: str, post: Post) -> None:
        await self._sender.edit(ref, post)

    async def delete(self, place: str, ref: str) -> None:
        await self._sender.delete(place, ref)

    def _heard(self, event: Event) -> None:
        self._signs.heard(event)
        self._threads.heard(event)

    async def _reader(self) -> MessageReader:
        return MessageReader((await self._api.identity()).user, self._lookup, self._agent_pane)
