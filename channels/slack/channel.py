"""The Slack channel, which puts the parts in this folder together."""

from collections.abc import Callable, Mapping, Sequence

from aiohttp import web

from channels.base import (
    Attachment,
    ChannelEvent,
    ChannelLimits,
    Inbound,
    Inbox,
    MessageDeletion,
    Post,
    Profile,
    ThreadHistory,
    WorkState,
)
from channels.formatting.splitter import split_markdown
from channels.slack import blocks, files, streams, thread_reader
from channels.slack.api import SlackApi
from channels.slack.history_reader import SlackHistoryReader
from channels.slack.lookup import SlackLookup
from channels.slack.manifest import events_route
from channels.slack.messages import SlackMessageReader
from channels.slack.missed_changes import find_missed_changes
from channels.slack.receiver import SlackReceiver
from channels.slack.sender import SlackSender
from channels.slack.settings import SlackAppSettings
from channels.slack.status_indicator import SlackStatusIndicator
from channels.slack.thread_cache import SlackThreadCache


class SlackChannel:
    """The `Channel` and `GroupChannel` for one Slack app. Each method delegates to one of its parts."""

    def __init__(self, settings: SlackAppSettings, inbox: Inbox, account: str = "slack") -> None:
        self.account = account
        draft_seconds = None if settings.streaming == "off" else 1.0
        # 10 edits at once and 40 a minute after that stay within Slack's 50 in any minute.
        self.allowance = ChannelLimits(draft_seconds, per_second=40 / 60, burst=10, shows_work=settings.agent_pane)
        self._native = settings.streaming == "native"
        self._agent_pane = settings.agent_pane
        self._api = SlackApi(settings)
        self._lookup = SlackLookup(self._api)
        self.history_reader = SlackHistoryReader(self._api, self._lookup)
        self._indicator = SlackStatusIndicator(self._api, agent_pane=settings.agent_pane)
        self._sender = SlackSender(
            self._api, self._lookup, streams.SlackStreams(self._api, self._indicator), native=self._native
        )
        self._thread_cache = SlackThreadCache()
        self._receiver = SlackReceiver(settings, self._api, self._lookup, inbox, self._thread_cache, self._on_event)

    @property
    def problem(self) -> str | None:
        return self._api.health.problem or self._receiver.problem

    def routes(self) -> list[web.RouteDef]:
        return self._receiver.routes(events_route(self.account))

    async def run(self) -> None:
        async with self._api.open_session():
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

    async def thread_history(self, event: Inbound, most: int) -> ThreadHistory:
        return await thread_reader.read_thread_history(
            self._api, await self._new_reader(), self._thread_cache, event, most
        )

    def connected_at(self) -> float:
        return self._receiver.connected_at

    async def missed_changes(
        self, place: str, thread: str, stored: Mapping[str, float]
    ) -> list[MessageDeletion | Inbound]:
        return await find_missed_changes(self._api, await self._new_reader(), self._thread_cache, place, thread, stored)

    async def download(self, file: Attachment, write: Callable[[bytes], None]) -> None:
        await files.download(self._api, file, write)

    async def find(self, post: Post) -> list[str]:
        return [] if post.private_to else await thread_reader.find_sent_post(self._api, post)

    # Writing

    async def acknowledge(self, event: Inbound) -> None:
        await self._indicator.acknowledge(event)

    async def show_work(self, threads: Mapping[tuple[str, str], WorkState]) -> None:
        await self._indicator.show_work(threads)

    async def open_direct(self, person: str, unless_in: str) -> str | None:
        return await self._lookup.open_direct(person, unless_in)

    def split(self, text: str) -> list[str]:
        return split_markdown(text, streams.MAX_BYTES if self._native else blocks.MAX_BYTES, blocks.max_rendered_bytes)

    async def create(self, post: Post) -> str:
        return await self._sender.create(post)

    async def edit(self, ref: str, post: Post) -> None:
        await self._sender.edit(ref, post)

    async def delete(self, place: str, ref: str) -> None:
        await self._sender.delete(place, ref)

    def _on_event(self, event: ChannelEvent) -> None:
        self._indicator.on_event(event)
        self._thread_cache.on_event(event)

    async def _new_reader(self) -> SlackMessageReader:
        return SlackMessageReader((await self._api.identity()).user, self._lookup, self._agent_pane)
