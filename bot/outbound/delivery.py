"""Makes the platform show one revision of one post, without ever creating a message twice.

A long post is split into parts, each of which is one message. A part's marker is committed before its message is
created, and travels with the message. After a send with an unknown result, the marker is looked for on the platform
before anything is sent again.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace

from sqlalchemy import Connection

from agent.dispatch.telemetry import PostShown
from agent.permissions.approvals import user_prompts
from agent.sessions import post_secrets
from bot.outbound import post_groups
from bot.outbound.post_parts import to_channel_posts
from bot.outbound.thread_opener import ThreadOpener
from channels.base import Channel, Post, RateLimited, Refused, UneditableError
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.files.keyring import Keyring
from storage.queries import outbox
from storage.records import OutboxEntry, PostKind, PostPart

_MAX_CHARS_SPLIT_INLINE = 8000
"""A longer text is split on a worker thread, so that it does not block the event loop."""


class PostDelivery:
    """One attempt to deliver one outbox entry, by creating, editing and deleting the messages of its parts."""

    def __init__(
        self, post: OutboxEntry, channel: Channel, db: Database, blobs: BlobStore, threads: ThreadOpener, keys: Keyring
    ) -> None:
        self.creating = False
        """True if the last request to the platform created a message, and False if it changed one."""
        self._post = post
        self._channel = channel
        self._db = db
        self._blobs = blobs
        self._thread_opener = threads
        self._keys = keys
        self._parts = {part.number: part for part in post.parts}
        self._stored_parts = dict(self._parts)
        """The parts as the database has them."""
        self._requests: list[bool] = []
        self._followers: list[OutboxEntry] = []
        self._shares_thread = False

    @property
    def extra_requests(self) -> list[bool]:
        """For each request after the first, whether it created a message. The scheduler has counted only the first."""
        return self._requests[1:]

    async def run(self) -> None:
        """Deliver the post. If the channel raises an error, what was achieved is stored before the error goes on."""
        try:
            messages = await self._build_messages()
            for number, message in enumerate(messages):
                # The rest of a long post that opens a thread belongs in that thread.
                root = self._parts[0].ref if number and self._post.opens_thread else None
                await self._show_part(number, replace(message, thread=root) if root else message)
            surplus = [number for number in self._parts if number >= len(messages)]
            for number in surplus:
                await self._remove_part(number, replace(messages[0], text="…", prompt_id=None))
        except Exception:
            await self._save_parts()
            raise
        await self._save_parts(self._mark_delivered)

    async def _build_messages(self) -> list[Post]:
        post = await self._combine_with_group() if self._post.automation else self._post
        text = post.content.text
        if post_secrets.has_secret(self._post.kind, self._post.content.text):
            text = await self._db.write(post_secrets.reveal_secrets, self._keys, self._post.marker, text, time.time())
        is_long = len(text) > _MAX_CHARS_SPLIT_INLINE
        texts = await asyncio.to_thread(self._channel.split, text) if is_long else self._channel.split(text)
        return to_channel_posts(post, texts, self._blobs)

    async def _combine_with_group(self) -> OutboxEntry:
        """Add the text of the post's followers. In a thread that several sessions share, add each answer's heading."""
        post = self._post
        members = await self._db.read(outbox.in_group, post.marker) if post.leader else [post]
        self._followers = [member for member in members if member.is_follower]
        headings = {} if post.opens_thread else await self._db.read(outbox.shared_headings, members)
        self._shares_thread = bool(headings or (self._followers and post.opens_thread))
        return post_groups.combine(post, [post, *self._followers], headings)

    async def _show_part(self, number: int, message: Post) -> None:
        """Make one part's message show this content, by an edit if the message exists."""
        if number not in self._parts:
            await self._create_part(number, message)
            return
        ref = await self._find_or_resend(number, message)
        part = self._parts[number]
        if part.digest == _digest(message):
            return
        # Until the platform answers, it is unknown which version it shows.
        self._parts[number] = replace(part, digest="")
        try:
            self._count_request(creating=False)
            await self._channel.edit(ref, replace(message, marker=part.marker))
        except UneditableError:
            await self._remove_part(number, message)
            await self._create_part(number, message)
        else:
            self._parts[number] = replace(part, digest=_digest(message))

    async def _create_part(self, number: int, message: Post) -> None:
        # The marker includes the revision, so that a part which was deleted and is needed again gets a new marker.
        marker = f"{self._post.marker}-{number}-{self._post.revision}"
        part = PostPart(number, marker, _digest(message))
        self._parts[number] = part
        await self._save_parts()
        try:
            self._count_request(creating=True)
            ref = await self._channel.create(replace(message, marker=marker))
            self._parts[number] = replace(part, ref=ref)
        except (RateLimited, Refused):
            del self._parts[number]  # After these two errors it is certain that no message was created.
            raise

    async def _find_or_resend(self, number: int, message: Post) -> str:
        """Return the id of a part's message. If its send had an unknown result, look for it before sending again."""
        part = self._parts[number]
        if part.ref:
            return part.ref
        message = replace(message, marker=part.marker)
        self.creating = True
        refs = await self._channel.find(message)
        if not refs:
            if part.digest != _digest(message):
                part = replace(part, digest="")
                self._parts[number] = part
                await self._save_parts()
            self._count_request(creating=True)
            refs = [await self._channel.create(message), *await self._channel.find(message)]
        for duplicate in set(refs) - {refs[0]}:
            await self._delete_message(duplicate)
        self._parts[number] = replace(part, ref=refs[0])
        return refs[0]

    async def _remove_part(self, number: int, message: Post) -> None:
        await self._delete_message(await self._find_or_resend(number, message))
        del self._parts[number]

    async def _delete_message(self, ref: str) -> None:
        self._count_request(creating=False)
        with suppress(Refused):
            await self._channel.delete(self._post.thread.place, ref)

    def _count_request(self, *, creating: bool) -> None:
        self.creating = creating
        self._requests.append(creating)

    async def _save_parts(self, also: Callable[[Connection], None] | None = None) -> None:
        """Store the parts that have changed, and run `also` in the same transaction."""
        parts = dict(self._parts)
        stored = self._stored_parts

        def save(conn: Connection) -> None:
            for number in stored.keys() - parts.keys():
                outbox.drop_part(conn, self._post.marker, number)
            for part in set(parts.values()) - set(stored.values()):
                outbox.save_part(conn, self._post.marker, part)
            if also:
                also(conn)

        if also or parts != stored:
            await self._db.write(save)
            self._stored_parts = parts

    def _mark_delivered(self, conn: Connection) -> None:
        """Mark the post and its followers as shown, and start whatever waited for that."""
        post = self._post
        root = self._parts[0].ref
        members = [post, *self._followers]
        dispatcher = self._thread_opener.dispatcher
        now = time.time()
        # The leader comes last, so that the thread is bound to its session.
        for member in reversed(members):
            if member.opens_thread and root:
                self._thread_opener.record_opened(conn, member, root)
        if post.content.prompt_id and outbox.unsent_since(conn, post.marker) is not None:
            user_prompts.start_timeout(conn, post.content.prompt_id, now)
        is_news = post.kind is PostKind.REPLY or post.opens_thread or self._followers
        if self._shares_thread and is_news and not post.draft:
            post_groups.inform_bound_session(conn, dispatcher, members, now)
        for member in members:
            outbox.mark_shown(conn, member)
        if not any(part.ref for part in post.parts):
            for member in members:
                dispatcher.report(conn, PostShown(member.thread.account, now - member.created_at))


def _digest(message: Post) -> str:
    """Hash what a message shows, so that an edit which would change nothing can be skipped."""
    progress = tuple(astuple(line) for line in message.progress)  # The hash is stored, so it holds no class name.
    content = (message.text, message.footer, message.prompt_id, message.draft, progress)
    shown = repr((*content, message.notify, message.names))
    return hashlib.blake2b(shown.encode(), digest_size=8).hexdigest()


def post_marker_of_part(marker: str) -> str:
    """Given the marker of a part, return the marker of its post."""
    return marker.rsplit("-", 2)[0]
