"""A Slack workspace at the wire, with its people as a test drives them."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.fakes.serving import serving
from tests.support.fakes.slack_api import BOT, Message, WebApi
from tests.support.fakes.slack_files import Files
from tests.support.fakes.slack_streams import Streams


class FakeSlack(Files, Streams, WebApi):
    @asynccontextmanager
    async def running(self, port=0):
        routes = [
            web.route("*", "/api/{method}", self._call),
            web.get("/link", self.courier.hold_socket),
            web.post("/respond/{channel}/{user}/{trigger}", self._respond),
            web.get("/files/{id}", self._download),
            web.post("/upload/{id}", self._upload),
        ]
        async with serving(routes, port) as self.url:
            try:
                yield self
            finally:
                await self.courier.close()

    # What people do

    def add(self, text, user="UANA", channel="C1", thread=None, ago=0, **extra):
        """A message of which the app gets no event. Old ones must be added first."""
        seconds, _, rest = self._ts().partition(".")
        message = Message(channel, f"{int(seconds) - ago}.{rest}", user, thread, {"text": text}, extra=extra)
        self.messages.append(message)
        return message

    async def say(self, text, user="UANA", channel="C1", thread=None, wait=True, **extra):
        message = self.add(text, user, channel, thread, **extra)
        event = message.wire() | {"channel": channel}
        twins = [event | {"channel_type": "im" if channel.startswith("D") else "channel"}]
        if f"<@{BOT}>" in text and not channel.startswith("D"):
            twins.insert(len(self.messages) % 2, event | {"type": "app_mention"})
        self._payloads[message.ts] = [self.envelope(twin) for twin in twins]
        acks = [self.courier.event(payload) for payload in self._payloads[message.ts]]
        assert not wait or all(await asyncio.gather(*acks))
        return message.ts

    async def mention(self, text, **options):
        return await self.say(f"<@{BOT}> {text}", **options)

    async def redeliver(self, ts, reverse=False):
        for payload in self._payloads[ts][:: -1 if reverse else 1]:
            assert await self.courier.once("events_api", payload, attempt=2)

    async def unfurl(self, ts):
        message = self.message(ts)
        before = message.wire()
        message.extra["attachments"] = [{"from_url": "https://example.org", "title": "Example", "text": "A page."}]
        assert await self._changed(message, before)

    async def edit(self, ts, text, tell=True):
        """Unless it is to `tell`, the app gets no event, as in an outage."""
        message = self.message(ts)
        before, message.fields["text"], message.extra["edited"] = message.wire(), text, {"ts": self._ts()}
        if not tell:
            return
        assert await self._changed(message, before)
        if f"<@{BOT}>" in text and not message.channel.startswith("D"):
            assert await self.courier.event(
                self.envelope(message.wire() | {"channel": message.channel, "type": "app_mention"})
            )

    async def delete(self, ts, tell=True):
        message = self.message(ts)
        before = message.wire()
        if any(each.thread == ts for each in self.messages):
            message.user, message.fields["text"] = "USLACKBOT", "This message was deleted."
            message.extra = {"subtype": "tombstone"}
            assert not tell or await self._changed(message, before)
            return
        self.messages.remove(message)
        event = {"type": "message", "subtype": "message_deleted", "channel": message.channel, "ts": self._ts()}
        event |= {"deleted_ts": ts, "previous_message": before}
        assert not tell or await self.courier.event(self.envelope(event))

    async def delete_file(self, ts, file, events=("message_changed", "file_deleted")):
        """The message stays, with a tombstone in the file's place."""
        message = self.message(ts)
        before, gone = message.wire(), {"id": file["id"], "mode": "tombstone"}
        message.extra["files"] = [gone if each["id"] == file["id"] else each for each in message.extra["files"]]
        self.files[file["id"]] = gone, b""
        if "message_changed" in events:
            assert await self._changed(message, before)
        if "file_deleted" in events:
            event = {"type": "file_deleted", "file_id": file["id"], "event_ts": self._ts()}
            assert await self.courier.event(self.envelope(event))

    async def react(self, message, name, user="UANA", added=True, at=None):
        item = {"type": "message", "channel": message.channel, "ts": message.ts}
        event = {"type": f"reaction_{'added' if added else 'removed'}", "user": user, "reaction": name, "item": item}
        assert "reactions:read" in self.scopes
        assert await self.courier.event(
            self.envelope(event | {"item_user": message.user, "event_ts": at or self._ts()})
        )

    async def click(self, message, label, user="UANA", buttons=None, typed=None):
        action = (buttons or message.buttons)[label] | {"block_id": "b", "action_ts": self._ts()}
        container = {"message_ts": message.ts, "channel_id": message.channel}
        container |= {"thread_ts": message.thread} if message.thread else {}
        fields = {
            block["block_id"]: {block["element"]["action_id"]: {"type": "plain_text_input", "value": typed}}
            for block in message.blocks("input")
        }
        payload = {
            "type": "block_actions",
            "user": {"id": user, "team_id": self.team},
            "team": {"id": self.team},
            "channel": {"id": message.channel},
            "container": container,
            "message": message.wire(),
            "state": {"values": fields},
            "actions": [action],
        }
        assert await self.courier.once("interactive", payload)

    async def slash(self, text, user="UANA", channel="C1"):
        trigger = self._ts()
        payload = {"command": "/hand", "text": text, "user_id": user, "channel_id": channel, "team_id": self.team}
        payload |= {"trigger_id": trigger, "response_url": f"{self.url}/respond/{channel}/{user}/{trigger}"}
        assert await self.courier.once("slash_commands", payload)

    async def press_stop_in_pane(self, channel, thread, user="UANA"):
        streams = [post for post in self.posts(thread) if post.streaming]
        for post in streams:
            post.streaming = False
        event = {"type": "agent_session_stopped", "channel": channel, "thread_ts": thread, "user": user}
        assert await self.courier.event(self.envelope(event | {"streaming_message_ts": [p.ts for p in streams]}))

    # What people see

    def message(self, ts):
        return next(message for message in self.messages if message.ts == ts)

    def link(self, message):
        link = f"{self.url}/archives/{message.channel}/p{message.ts.replace('.', '')}"
        return f"{link}?thread_ts={message.thread}&cid={message.channel}" if message.thread else link

    def finals(self, thread=...):
        return [message.text for message in self.posts(thread) if not message.draft]

    def prompt(self, thread=...):
        return next((post for post in self.posts(thread) if post.buttons and not post.draft), None)

    def whispered(self, user):
        return [message.text for message in self.private if message.to == user]

    def dms(self, user):
        return [post for post in self.posts() if post.channel == f"D{user}"]
