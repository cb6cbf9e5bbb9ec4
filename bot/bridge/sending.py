"""Brings the platform up to one revision of one post, without ever making a message twice."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from agent import post_secrets
from agent.dispatch.facts import PostShown
from agent.permissions import asking
from bot.bridge import grouping
from bot.bridge.pieces import pieces_of
from bot.bridge.threads import Threads
from channels import contract
from channels.contract import Channel, RateLimited, Refused, Uneditable
from storage import outbox
from storage.blobs import Blobs
from storage.database import Database
from storage.keyring import Keyring
from storage.records import Part, Post, PostKind

_SPLIT_OFF_THE_LOOP = 8000


class Sending:
    def __init__(
        self, post: Post, channel: Channel, db: Database, blobs: Blobs, threads: Threads, keys: Keyring
    ) -> None:
        self.creating = False
        """Whether the last request made a message, or changed one."""
        self._post = post
        self._channel = channel
        self._db = db
        self._blobs = blobs
        self._threads = threads
        self._keys = keys
        self._parts = {part.number: part for part in post.parts}
        self._stored = dict(self._parts)
        self._sent: list[bool] = []
        self._followers: list[Post] = []
        self._shares_thread = False

    @property
    def extra_requests(self) -> list[bool]:
        """For each request after the first, whether it made a message."""
        return self._sent[1:]

    async def run(self) -> None:
        """Raises what the channel raises. Whatever was achieved until then is recorded."""
        try:
            pieces = await self._pieces()
            for number, piece in enumerate(pieces):
                # The rest of a long post that opens a thread belongs in that thread.
                under = self._parts[0].ref if number and self._post.opens_thread else None
                await self._show(number, replace(piece, thread=under) if under else piece)
            for number in [number for number in self._parts if number >= len(pieces)]:
                await self._remove(number, replace(pieces[0], text="…", prompt_id=None))
        except Exception:
            await self._record()
            raise
        await self._record(self._complete)

    async def _pieces(self) -> list[contract.Post]:
        post = await self._with_group() if self._post.automation else self._post
        text = post.content.text
        if post_secrets.has_secret(self._post.kind, self._post.content.text):
            text = await self._db.write(post_secrets.opened, self._keys, self._post.marker, text, time.time())
        long = len(text) > _SPLIT_OFF_THE_LOOP
        texts = await asyncio.to_thread(self._channel.split, text) if long else self._channel.split(text)
        return pieces_of(post, texts, self._blobs)

    async def _with_group(self) -> Post:
        """The post with its followers' text. In a thread that several sessions share, an answer names its subject."""
        post = self._post
        members = await self._db.read(outbox.in_group, post.marker) if post.leader else [post]
        self._followers = [each for each in members if each.is_follower]
        headings = {} if post.opens_thread else await self._db.read(outbox.shared_headings, members)
        self._shares_thread = bool(headings or (self._followers and post.opens_thread))
        return grouping.combined(post, [post, *self._followers], headings)

    async def _show(self, number: int, piece: contract.Post) -> None:
        if number not in self._parts:
            return await self._create(number, piece)
        ref = await self._ref(number, piece)
        part = self._parts[number]
        if part.digest == _digest(piece):
            return None
        # Until the platform answers, what it shows is anybody's guess.
        self._parts[number] = replace(part, digest="")
        try:
            self._count(creating=False)
            await self._channel.edit(ref, replace(piece, marker=part.marker))
        except Uneditable:
            await self._remove(number, piece)
            return await self._create(number, piece)
        self._parts[number] = replace(part, digest=_digest(piece))
        return None

    async def _create(self, number: int, piece: contract.Post) -> None:
        # With the revision in it, a part that was deleted and is needed again gets a marker of its own.
        marker = f"{self._post.marker}-{number}-{self._post.revision}"
        part = self._parts[number] = Part(number, marker, _digest(piece))
        await self._record()
        try:
            self._count(creating=True)
            self._parts[number] = replace(part, ref=await self._channel.create(replace(piece, marker=marker)))
        except (RateLimited, Refused):
            del self._parts[number]
            raise

    async def _ref(self, number: int, piece: contract.Post) -> str:
        """The part's message. If its send had an unknown fate, look for it first, and only then send again."""
        part = self._parts[number]
        if part.ref:
            return part.ref
        piece = replace(piece, marker=part.marker)
        self.creating = True
        if not (refs := await self._channel.find(piece)):
            if part.digest != _digest(piece):
                part = self._parts[number] = replace(part, digest="")
                await self._record()
            self._count(creating=True)
            refs = [await self._channel.create(piece), *await self._channel.find(piece)]
        for twin in set(refs) - {refs[0]}:
            await self._delete(twin)
        self._parts[number] = replace(part, ref=refs[0])
        return refs[0]

    async def _remove(self, number: int, piece: contract.Post) -> None:
        await self._delete(await self._ref(number, piece))
        del self._parts[number]

    async def _delete(self, ref: str) -> None:
        self._count(creating=False)
        with suppress(Refused):
            await self._channel.delete(self._post.thread.place, ref)

    def _count(self, *, creating: bool) -> None:
        self.creating = creating
        self._sent.append(creating)

    async def _record(self, also: Callable[[Connection], None] | None = None) -> None:
        parts, stored = dict(self._parts), self._stored

        def record(conn: Connection) -> None:
            for number in stored.keys() - parts.keys():
                outbox.drop_part(conn, self._post.marker, number)
            for part in set(parts.values()) - set(stored.values()):
                outbox.save_part(conn, self._post.marker, part)
            if also:
                also(conn)

        if also or parts != stored:
            await self._db.write(record)
            self._stored = parts

    def _complete(self, conn: Connection) -> None:
        post, root = self._post, self._parts[0].ref
        members, dispatcher, now = [post, *self._followers], self._threads.dispatcher, time.time()
        # The leader comes last, so that the thread is bound to its session.
        for each in reversed(members):
            if each.opens_thread and root:
                self._threads.opened(conn, each, root)
        if post.content.prompt_id and outbox.unsent_since(conn, post.marker) is not None:
            asking.start_timeout(conn, post.content.prompt_id, now)
        is_news = post.kind is PostKind.REPLY or post.opens_thread or self._followers
        if self._shares_thread and is_news and not post.draft:
            grouping.tell_threads_session(conn, dispatcher, members, now)
        for each in members:
            outbox.mark_shown(conn, each)
        if not any(part.ref for part in post.parts):
            for each in members:
                dispatcher.report(conn, PostShown(each.thread.account, now - each.created_at))


def _digest(piece: contract.Post) -> str:
    shown = repr((piece.text, piece.footer, piece.prompt_id, piece.draft, piece.progress, piece.notify, piece.names))
    return hashlib.blake2b(shown.encode(), digest_size=8).hexdigest()


def post_behind(marker: str) -> str:
    """The marker of the post whose part has this one."""
    return marker.rsplit("-", 2)[0]
