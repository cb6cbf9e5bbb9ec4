"""A Slack workspace at the wire: its Web API as the bot sees it, and its people as a test drives them."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from tests.fakes.serving import serving
from tests.fakes.slack_events import Courier
from tests.fakes.slack_limits import Tiers, message_error

BOT_TOKEN, APP_TOKEN = "xoxb-test-token", "xapp-test-token"
BOT, TEAM = "UBOT", "T1"
PEOPLE = {
    "UANA": {"name": "Ana"},
    "UBEN": {"name": "Ben"},
    "UBOSS": {"name": "Boss"},
    "UGUEST": {"name": "Gus", "is_restricted": True},
    "UOTHER": {"name": "Otto", "team_id": "T2"},
}
_WRITES = ("chat.postMessage", "chat.update", "chat.delete", "chat.postEphemeral")
_PAGE = 15


class SlackError(Exception):
    pass


@dataclass
class Message:
    channel: str
    ts: str
    user: str
    thread: str | None
    fields: dict
    earlier: list = field(default_factory=list)
    to: str | None = None

    def _blocks(self, *kinds):
        return [block for block in self.fields.get("blocks", ()) if block["type"] in kinds]

    @property
    def text(self):
        texts = [
            b["text"] if b["type"] == "markdown" else b["text"]["text"] for b in self._blocks("markdown", "section")
        ]
        return "".join(texts) or self.fields["text"]

    @property
    def footer(self):
        return "".join(block["elements"][0]["text"] for block in self._blocks("context"))

    @property
    def buttons(self):
        return {button["text"]["text"]: button for block in self._blocks("actions") for button in block["elements"]}

    @property
    def draft(self):
        return self.footer.startswith("Working")

    def wire(self, metadata=False):
        wire = {"type": "message", "ts": self.ts, "user": self.user, "text": self.fields.get("text", "")}
        wire |= {"thread_ts": self.thread} if self.thread else {}
        if self.user == BOT:
            blocks = [b | {"block_id": "x1y"} if b["type"] == "markdown" else b for b in self.fields.get("blocks", ())]
            wire |= {"bot_id": "BBOT", "blocks": blocks}
        return wire | ({"metadata": self.fields["metadata"]} if metadata and "metadata" in self.fields else {})


class FakeSlack:
    def __init__(self):
        self.url = ""
        self.courier = Courier()
        self.messages = []
        self.private = []
        self.calls = []
        self.limited = []
        self.violations = []
        self.tiers = Tiers()
        self.keeps_metadata = True
        self.refuse_writes_until = 0
        self.errors = {}
        """For a method, the error codes that its next calls get."""
        self.after = {}
        """For a method, what to await once a call has had its effect and before it is answered."""
        self._ids = count(1)
        self._payloads = {}

    @asynccontextmanager
    async def running(self, port=0):
        routes = [
            web.route("*", "/api/{method}", self._call),
            web.get("/link", self.courier.hold_socket),
            web.post("/respond/{channel}/{user}", self._respond),
        ]
        async with serving(routes, port) as self.url:
            try:
                yield self
            finally:
                await self.courier.close()

    # What people do

    async def say(self, text, user="UANA", channel="C1", thread=None, wait=True, **extra):
        message = Message(channel, self._ts(), user, thread, {"text": text})
        self.messages.append(message)
        event = message.wire() | {"channel": channel} | extra
        twins = [event | {"channel_type": "im" if channel.startswith("D") else "channel"}]
        if f"<@{BOT}>" in text and not channel.startswith("D"):
            twins.insert(len(self.messages) % 2, event | {"type": "app_mention"})
        self._payloads[message.ts] = [self.envelope(twin) for twin in twins]
        acks = [self.courier.event(payload) for payload in self._payloads[message.ts]]
        assert not wait or all(await asyncio.gather(*acks))
        return message.ts

    async def mention(self, text, **options):
        return await self.say(f"<@{BOT}> {text}", **options)

    async def redeliver(self, ts):
        for payload in self._payloads[ts]:
            assert await self.courier.once("events_api", payload, attempt=2)

    async def unfurl(self, ts):
        assert await self._changed(next(message for message in self.messages if message.ts == ts))

    async def click(self, message, label, user="UANA", buttons=None):
        action = (buttons or message.buttons)[label] | {"block_id": "b", "action_ts": self._ts()}
        container = {"message_ts": message.ts, "channel_id": message.channel, "thread_ts": message.thread}
        payload = {
            "type": "block_actions",
            "user": {"id": user, "team_id": TEAM},
            "team": {"id": TEAM},
            "channel": {"id": message.channel},
            "container": container,
            "message": message.wire(),
            "actions": [action],
        }
        assert await self.courier.once("interactive", payload)

    async def slash(self, text, user="UANA", channel="C1"):
        payload = {"command": "/hand", "text": text, "user_id": user, "channel_id": channel, "team_id": TEAM}
        payload |= {"trigger_id": self._ts(), "response_url": f"{self.url}/respond/{channel}/{user}"}
        assert await self.courier.once("slash_commands", payload)

    def envelope(self, event):
        return {
            "type": "event_callback",
            "team_id": TEAM,
            "event_id": f"Ev{next(self._ids)}",
            "event": event,
            "authorizations": [{"team_id": TEAM, "user_id": BOT, "is_bot": True}],
        }

    # What people see

    def posts(self, thread=...):
        return [m for m in self.messages if m.user == BOT and thread in (..., m.thread)]

    def finals(self, thread=...):
        return [message.text for message in self.posts(thread) if not message.draft]

    def prompt(self, thread=...):
        return next((message for message in self.posts(thread) if message.buttons), None)

    def whispered(self, user):
        return [message.text for message in self.private if message.to == user]

    # The Web API

    async def _call(self, request):
        method = request.match_info["method"]
        arguments = dict(request.query)
        arguments |= await request.json() if request.content_type == "application/json" else await request.post()
        self.calls.append(method)
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        refusing = method in _WRITES and time.monotonic() < self.refuse_writes_until
        if wait := int(refusing) or self.tiers.seconds_to_wait(method, arguments.get("channel")):
            self.limited.append(method)
            return web.json_response(
                {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": str(wait)}
            )
        try:
            if self.errors.get(method):
                raise SlackError(self.errors[method].pop(0))
            result = getattr(self, "_" + method.replace(".", "_"))(arguments)
        except SlackError as error:
            return web.json_response({"ok": False, "error": str(error)})
        if after := self.after.get(method):
            await after(request)
        return web.json_response({"ok": True} | result)

    def _auth_test(self, _):
        return {"user_id": BOT, "bot_id": "BBOT", "team_id": TEAM, "user": "hand", "team": "Team", "url": self.url}

    def _apps_connections_open(self, _):
        return {"url": f"{self.url.replace('http', 'ws')}/link"}

    def _users_info(self, arguments):
        if not (person := PEOPLE.get(arguments["user"])):
            raise SlackError("user_not_found")
        return {
            "user": {"id": arguments["user"], "team_id": TEAM, "profile": {"display_name": person["name"]}} | person
        }

    def _chat_postMessage(self, arguments):
        self._check("chat.postMessage", arguments)
        if arguments.get("unfurl_links") is not False or arguments.get("unfurl_media") is not False:
            self.violations.append("a post may unfurl")
        if not self.keeps_metadata or not re.fullmatch(r"[a-z_]+", arguments["metadata"]["event_type"]):
            del arguments["metadata"]
        message = Message(arguments["channel"], self._ts(), BOT, arguments.get("thread_ts"), arguments)
        self.messages.append(message)
        self.courier.event(self.envelope(message.wire() | {"channel": message.channel, "channel_type": "channel"}))
        return {"channel": message.channel, "ts": message.ts}

    def _chat_update(self, arguments):
        message = self._own(arguments)
        self._check("chat.update", arguments)
        message.earlier.append(message.text)
        message.fields |= arguments
        self._changed(message)
        return {"channel": message.channel, "ts": message.ts}

    def _chat_delete(self, arguments):
        self.messages.remove(self._own(arguments))
        return {}

    def _chat_postEphemeral(self, arguments):
        self._check("chat.postEphemeral", arguments)
        thread = arguments.get("thread_ts")
        self.private.append(Message(arguments["channel"], self._ts(), BOT, thread, arguments, to=arguments["user"]))
        return {"message_ts": self.private[-1].ts}

    def _conversations_replies(self, arguments):
        return self._page([m for m in self.messages if arguments["ts"] in (m.ts, m.thread)], arguments)

    def _conversations_history(self, arguments):
        return self._page([m for m in reversed(self.messages) if not m.thread], arguments)

    async def _respond(self, request):
        fields, where = await request.json(), request.match_info
        if "Authorization" in request.headers or fields["response_type"] != "ephemeral" or message_error("", fields):
            self.violations.append(f"a bad answer to a slash command: {fields}")
        self.private.append(Message(where["channel"], self._ts(), BOT, None, fields, to=where["user"]))
        return web.Response(text="ok")

    def _check(self, method, arguments):
        if arguments["channel"] == "CFOREIGN":
            raise SlackError("not_in_channel")
        if error := message_error(method, arguments):
            self.violations.append(error)
            raise SlackError(error)
        if re.search(r"<!(channel|here|everyone|subteam)", json.dumps(arguments)) or arguments.get("parse") != "none":
            self.violations.append(f"a post may ping: {arguments}")

    def _own(self, arguments):
        for message in self.posts():
            if (message.channel, message.ts) == (arguments["channel"], arguments["ts"]):
                return message
        raise SlackError("message_not_found")

    def _page(self, messages, arguments):
        oldest, start = float(arguments.get("oldest", 0)), int(arguments.get("cursor", 0))
        messages = [m for m in messages if m.channel == arguments["channel"] and float(m.ts) > oldest]
        more = len(messages) > start + _PAGE
        return {
            "messages": [
                m.wire(arguments.get("include_all_metadata") in ("1", "true")) for m in messages[start:][:_PAGE]
            ],
            "has_more": more,
            "response_metadata": {"next_cursor": str(start + _PAGE) if more else ""},
        }

    def _changed(self, message):
        event = {"type": "message", "subtype": "message_changed", "channel": message.channel, "ts": self._ts()}
        return self.courier.event(
            self.envelope(event | {"message": message.wire(), "previous_message": message.wire()})
        )

    def _ts(self):
        return f"{int(time.time())}.{next(self._ids):06d}"
