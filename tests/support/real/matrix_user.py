"""A person on Matrix, with a client that encrypts and that applies edits."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import nio
from nio.store import SqliteStore

from tests.support.waiting import until


@dataclass
class Seen:
    room: str
    id: str
    sender: str
    content: dict
    encrypted: bool
    thread: str | None
    earlier: list = field(default_factory=list)
    reactions: list = field(default_factory=list)

    @property
    def footer(self):
        return (
            self.content["body"].rpartition("\n\n")[2]
            if "data-mx-color" in self.content.get("formatted_body", "")
            else ""
        )

    @property
    def text(self):
        return self.content["body"].removesuffix(f"\n\n{self.footer}") if self.footer else self.content["body"]

    @property
    def draft(self):
        return self.footer.rpartition("\n")[2].startswith("Working")


class MatrixUser:
    def __init__(self, server, account, bot_id, folder):
        self.account, self.id, self.bot_id = account, account.user_id, bot_id
        self.seen = {}
        self.unreadable = []
        config = nio.AsyncClientConfig(store=SqliteStore)
        self.client = nio.AsyncClient(server.url, self.id, account.device_id, str(folder), config)
        self.client.restore_login(self.id, account.device_id, account.token)
        self.client.add_event_callback(self._see, nio.Event)

    @asynccontextmanager
    async def online(self):
        await self.client.keys_upload()
        syncing = asyncio.create_task(self.client.sync_forever(10_000, {"room": {"timeline": {"limit": 100}}}))
        try:
            yield self
        finally:
            syncing.cancel()
            await asyncio.wait([syncing])
            await self.client.close()

    async def open_room(self, *people, encrypted=True, direct=False, wait=True, history=None, **options):
        """A room with the bot and these people in it."""
        state = [{"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}] * encrypted
        state += [{"type": "m.room.history_visibility", "content": {"history_visibility": history}}] * bool(history)
        invited = [self.bot_id, *(person.id for person in people)]
        room = (await self.client.room_create(invite=invited, is_direct=direct, initial_state=state, **options)).room_id
        for person in people:
            await person.client.join(room)
        for person in (self, *people):
            await until(lambda person=person: len(person.members(room, invited=not wait)) == len(people) + 2)
        return room

    def members(self, room, invited=False):
        users = self.client.rooms[room].users if room in self.client.rooms else {}
        return [user_id for user_id, user in users.items() if invited or not user.invited]

    async def send(self, room, content, kind="m.room.message"):
        if self.client.should_query_keys:
            await self.client.keys_query()
        return (await self.client.room_send(room, kind, content, ignore_unverified_devices=True)).event_id

    async def say(self, room, text, thread=None, **extra):
        relation = {"m.relates_to": {"rel_type": "m.thread", "event_id": thread}} if thread else {}
        return await self.send(room, {"msgtype": "m.text", "body": text, "m.mentions": {}} | relation | extra)

    async def mention(self, room, text, thread=None):
        return await self.say(room, f"Hand: {text}", thread, **{"m.mentions": {"user_ids": [self.bot_id]}})

    async def react(self, post, key):
        relation = {"rel_type": "m.annotation", "event_id": post.id, "key": key}
        return await self.send(post.room, {"m.relates_to": relation}, "m.reaction")

    async def edit(self, room, event_id, text, **new):
        relation = {"rel_type": "m.replace", "event_id": event_id}
        changes = {"m.relates_to": relation, "m.new_content": {"msgtype": "m.text", "body": text} | new}
        await self.say(room, f"* {text}", **changes)

    def sees_typing(self, room):
        return self.bot_id in self.client.rooms[room].typing_users

    def posts(self, room, thread=...):
        return [
            s for s in self.seen.values() if s.sender == self.bot_id and s.room == room and thread in (..., s.thread)
        ]

    def finals(self, room, thread=...):
        return [post.text for post in self.posts(room, thread) if not post.draft]

    def prompt(self, room):
        return next((post for post in self.posts(room) if "!approve" in post.footer), None)

    async def _see(self, room, event):
        content = event.source["content"]
        relation = content.get("m.relates_to") if isinstance(content.get("m.relates_to"), dict) else {}
        target = self.seen.get(relation.get("event_id"))
        if isinstance(event, nio.MegolmEvent):
            self.unreadable.append(event)
        elif isinstance(event, nio.RedactionEvent):
            self.seen.pop(event.redacts, None)
        elif isinstance(event, nio.ReactionEvent) and target:
            target.reactions.append((event.sender, event.key))
        elif relation.get("rel_type") == "m.replace" and target:
            target.earlier.append(target.content["body"])
            target.content = content["m.new_content"]
        elif isinstance(event, nio.RoomMessage):
            thread = relation["event_id"] if relation.get("rel_type") == "m.thread" else None
            self.seen[event.event_id] = Seen(
                room.room_id, event.event_id, event.sender, content, event.decrypted, thread
            )
