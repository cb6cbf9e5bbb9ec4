"""Slack's Web API as the bot sees it: messages, people and places."""

import json
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from channels.slack.manifest import build_manifest
from tests.support.fakes.slack_events import Courier
from tests.support.fakes.slack_limits import KINDS, SCOPES, Tiers, message_error

BOT = "UBOT"
PEOPLE = {
    "UANA": {"name": "Ana"},
    "UBEN": {"name": "Ben"},
    "UCY": {"name": "Cy"},
    "UBOSS": {"name": "Boss"},
    "UGUEST": {"name": "Gus", "is_restricted": True},
    "UOTHER": {"name": "Otto", "team_id": "TOTHER"},
}
_WRITES = ("chat.postMessage", "chat.update", "chat.delete", "chat.postEphemeral")
_NEED_TEAM = ("users.conversations", "users.list", "usergroups.list")
_PAGE = 15
_RESPONSES, _RESPONSE_SECONDS = 5, 1800
_ids = count(1)


class SlackError(Exception):
    pass


def _wants_metadata(arguments):
    return arguments.get("include_all_metadata") in ("1", "true")


@dataclass
class Message:
    channel: str
    ts: str
    user: str | None
    thread: str | None
    fields: dict
    earlier: list = field(default_factory=list)
    to: str | None = None
    extra: dict = field(default_factory=dict)
    reactions: list = field(default_factory=list)
    streaming: bool = False
    tasks: dict = field(default_factory=dict)

    def blocks(self, *kinds):
        return [block for block in self.fields.get("blocks", ()) if block["type"] in kinds]

    @property
    def text(self):
        plain = [b["text"]["text"] for b in self.blocks("section") if b["text"]["type"] == "plain_text"]
        return "".join([*(b["text"] for b in self.blocks("markdown")), *plain]) or self.fields.get("text", "")

    @property
    def footer(self):
        return "".join(block["elements"][0]["text"] for block in self.blocks("context")[-1:])

    @property
    def progress(self):
        return [line for block in self.blocks("context")[:-1] for line in block["elements"][0]["text"].splitlines()]

    @property
    def mentions(self):
        return sorted(set(re.findall(r"<@(\w+)>", json.dumps(self.fields.get("blocks", ())))))

    @property
    def buttons(self):
        return {button["text"]["text"]: button for block in self.blocks("actions") for button in block["elements"]}

    @property
    def draft(self):
        return self.footer.startswith("Working")

    def wire(self, metadata=False):
        wire = {"type": "message", "ts": self.ts, "text": self.fields.get("text", "")}
        wire |= {name: value for name, value in (("user", self.user), ("thread_ts", self.thread)) if value}
        if self.user == BOT:
            blocks = [b | {"block_id": "x1y"} if b["type"] == "markdown" else b for b in self.fields.get("blocks", ())]
            wire |= {"bot_id": "BBOT", "bot_profile": {"name": "hand"}, "blocks": blocks}
        wire |= {"metadata": self.fields["metadata"]} if metadata and "metadata" in self.fields else {}
        return wire | self.extra


class WebApi:
    def __init__(self, team="T1"):
        self.url, self.team = "", team
        self.bot_token, self.app_token = f"xoxb-test-{team}", f"xapp-test-{team}"
        self.scopes = set(build_manifest("Threadhand", "/hand", None, agent_pane=True)["oauth_config"]["scopes"]["bot"])
        self.people = dict(PEOPLE)
        self.titles = {"C1": "general", "COPS": "ops", "CFOREIGN": "elsewhere"}
        self.members = defaultdict(lambda: [each for each in self.people if each not in ("UGUEST", "UOTHER")])
        """A guest, or a person from another organisation, is only in the channels that a test puts them in."""
        self.topics, self.purposes = {}, {}
        self.closed = set()
        """The private channels."""
        self.hidden = set()
        """The private channels and DMs that the bot is not in, and so can't see at all."""
        self.connected = set()
        """Those that are shared with another organisation."""
        self.page = _PAGE
        self.groups = {}
        self.statuses = defaultdict(list)
        self.courier = Courier()
        self.messages = []
        self.private = []
        self.calls = []
        self.limited = []
        self.violations = []
        self.tiers = Tiers()
        self.keeps_metadata = True
        self.response_urls_work = True
        self.response_urls_take_markdown = True
        self.org_teams = {}
        """For an org-wide install on Enterprise Grid, each workspace's id with the ids of its conversations."""
        self.refuse_writes_until = 0
        self.outage_status = None
        """While this is set, as to 503, every Web API call gets that status and has no effect. Events still come."""
        self.token_error = None
        """While this is set, as to `token_revoked`, every call with the bot token gets that error."""
        self.errors = {}
        """For a method, the error codes that its next calls get."""
        self.after = {}
        """For a method, what to await once a call has had its effect and before it is answered."""
        self._payloads = {}
        self._responses = Counter()

    def posts(self, thread=...):
        return [m for m in self.messages if m.user == BOT and thread in (..., m.thread)]

    def envelope(self, event):
        return {
            "type": "event_callback",
            "team_id": self.team,
            "event_id": f"Ev{next(_ids)}",
            "event": event,
            "authorizations": [{"team_id": self.team, "user_id": BOT, "is_bot": True}],
        }

    async def _call(self, request):
        method = request.match_info["method"]
        arguments = dict(request.query)
        arguments |= await request.json() if request.content_type == "application/json" else await request.post()
        self.calls.append(method)
        if method not in SCOPES:
            self.violations.append(f"an unknown method: {method}")
            return web.json_response({"ok": False, "error": "unknown_method"})
        if self.outage_status:
            return web.Response(status=self.outage_status, text="Service Unavailable")
        if self.token_error and method != "apps.connections.open":
            return web.json_response({"ok": False, "error": self.token_error})
        token = self.app_token if method == "apps.connections.open" else self.bot_token
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        refusing = method in _WRITES and time.monotonic() < self.refuse_writes_until
        if wait := int(refusing) or self.tiers.seconds_to_wait(method, arguments.get("channel")):
            self.limited.append(method)
            return web.json_response(
                {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": str(wait)}
            )
        try:
            self._authorise(method, arguments)
            if self.errors.get(method):
                raise SlackError(self.errors[method].pop(0))
            result = getattr(self, "_" + method.replace(".", "_"))(arguments)
        except SlackError as error:
            return web.json_response({"ok": False, "error": str(error)})
        if after := self.after.get(method):
            await after(request)
        return web.json_response({"ok": True} | result, headers={"X-OAuth-Scopes": ",".join(sorted(self.scopes))})

    def _authorise(self, method, arguments):
        channel = arguments.get("channel") or arguments.get("channel_id") or ""
        types = arguments.get("types", "").split(",") if "types" in arguments else [self._type_of(channel)]
        if SCOPES[method] and not {SCOPES[method].format(kind=KINDS[each]) for each in types} <= self.scopes:
            raise SlackError("missing_scope")
        if self.org_teams and method in _NEED_TEAM and arguments.get("team_id") not in self.org_teams:
            raise SlackError("missing_argument")
        if channel in self.hidden:
            raise SlackError("channel_not_found")

    def _type_of(self, channel):
        if channel.startswith(("D", "GMPIM")):
            return "im" if channel.startswith("D") else "mpim"
        return "private_channel" if channel in self.closed else "public_channel"

    def _auth_test(self, _):
        me = {"user_id": BOT, "bot_id": "BBOT", "team_id": self.team, "user": "hand", "url": self.url}
        return me | {"team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": True} if self.org_teams else me

    def _auth_teams_list(self, arguments):
        return self._page("teams", [{"id": each} for each in self.org_teams], arguments)

    def _apps_connections_open(self, _):
        return {"url": f"{self.url.replace('http', 'ws')}/link"}

    # People and places

    def _users_info(self, arguments):
        if not (person := self.people.get(arguments["user"])):
            raise SlackError("user_not_found")
        profile = {"display_name": person["name"]}
        return {"user": {"id": arguments["user"], "team_id": self.team, "profile": profile} | person}

    def _users_list(self, arguments):
        ours = [self._users_info({"user": key})["user"] for key, each in self.people.items() if "team_id" not in each]
        return self._page("members", ours, arguments)

    def _usergroups_list(self, arguments):
        listed = [
            {"id": f"S{handle.upper()}", "handle": handle, "users": users} for handle, users in self.groups.items()
        ]
        assert arguments["include_users"] in ("1", "true")
        return {"usergroups": listed}

    def _conversations_info(self, arguments):
        key = arguments["channel"]
        written_in = key not in self.hidden and any(each.channel == key for each in self.messages)
        if key not in self.titles and not written_in:
            raise SlackError("channel_not_found")
        kind = {"is_private": key in self.closed} | dict.fromkeys(("is_shared", "is_ext_shared"), key in self.connected)
        about = {"topic": {"value": self.topics.get(key, "")}, "purpose": {"value": self.purposes.get(key, "")}}
        return {"channel": {"id": key, "name": self.titles.get(key, key.lower())} | kind | about}

    def _users_conversations(self, arguments):
        mine = [{"id": key, "name": name} for key, name in self.titles.items() if key != "CFOREIGN"]
        written_in = dict.fromkeys(each.channel for each in self.messages if each.channel not in self.hidden)
        mine += [{"id": key} for key in written_in if self._type_of(key) in ("im", "mpim")]
        mine = [each for each in mine if self._type_of(each["id"]) in arguments["types"].split(",")]
        mine = [each for each in mine if not self.org_teams or each["id"] in self.org_teams[arguments["team_id"]]]
        return self._page("channels", mine, arguments)

    def _conversations_members(self, arguments):
        channel = arguments["channel"]
        return self._page(
            "members", [channel[1:], BOT] if channel.startswith("DU") else self.members[channel], arguments
        )

    def _conversations_open(self, arguments):
        if arguments["users"] not in self.people:
            raise SlackError("user_not_found")
        return {"channel": {"id": f"D{arguments['users']}"}}

    def _agents_sessions_setStatus(self, arguments):
        assert arguments["status"] in ("processing", "active", "suspended", "closed")
        if not arguments.get("thread_ts"):
            raise SlackError("thread_ts_required")
        self.statuses[arguments["thread_ts"]].append(arguments["status"])
        return {}

    # Messages

    def _chat_postMessage(self, arguments):
        self._check("chat.postMessage", arguments)
        if arguments.get("unfurl_links") is not False or arguments.get("unfurl_media") is not False:
            self.violations.append("a post may unfurl")
        if not self.keeps_metadata or not re.fullmatch(r"[a-z_]+", arguments["metadata"]["event_type"]):
            del arguments["metadata"]
        message = self._post(arguments["channel"], arguments.get("thread_ts"), arguments)
        return {"channel": message.channel, "ts": message.ts}

    def _chat_update(self, arguments):
        message = self._own(arguments)
        if message.streaming:
            raise SlackError("streaming_state_conflict")
        self._check("chat.update", arguments)
        before = message.wire()
        message.earlier.append(message.text)
        message.fields |= arguments
        message.tasks, message.extra["edited"] = {}, {"ts": self._ts()}
        self._changed(message, before)
        return {"channel": message.channel, "ts": message.ts}

    def _chat_delete(self, arguments):
        self.messages.remove(message := self._own(arguments))
        event = {"type": "message", "subtype": "message_deleted", "channel": message.channel, "ts": self._ts()}
        self.courier.event(self.envelope(event | {"deleted_ts": message.ts, "previous_message": message.wire()}))
        return {}

    def _chat_postEphemeral(self, arguments):
        self._check("chat.postEphemeral", arguments)
        channel, thread, user = arguments["channel"], arguments.get("thread_ts"), arguments["user"]
        if user not in self.members.get(channel, [user]):
            raise SlackError("user_not_in_channel")
        # In a thread that has no reply yet it is accepted, and never shown.
        if not thread or any(each.thread == thread for each in self.messages):
            self.private.append(Message(channel, self._ts(), BOT, thread, arguments, to=user))
        return {"message_ts": self._ts()}

    def _reactions_add(self, arguments):
        wanted = arguments["channel"], arguments["timestamp"]
        message = next((each for each in self.messages if (each.channel, each.ts) == wanted), None)
        if not message or arguments["name"] in message.reactions:
            raise SlackError("already_reacted" if message else "message_not_found")
        message.reactions.append(arguments["name"])
        return {}

    def _conversations_replies(self, arguments):
        """Every page begins with the root, whatever span is asked for. Asked for a reply, it gives that alone."""
        page = self._messages([m for m in self.messages if m.thread == arguments["ts"]], arguments)
        wanted, metadata = (arguments["channel"], arguments["ts"]), _wants_metadata(arguments)
        if not (root := [m.wire(metadata) for m in self.messages if (m.channel, m.ts) == wanted]):
            raise SlackError("thread_not_found")
        return page | {"messages": [*self._with_replies(root), *page["messages"]]}

    def _conversations_history(self, arguments):
        page = self._messages([m for m in reversed(self.messages) if not m.thread], arguments)
        return page | {"messages": self._with_replies(page["messages"])}

    def _with_replies(self, roots):
        threads = {}
        for reply in (m for m in self.messages if m.thread):
            threads.setdefault(reply.thread, []).append(reply)
        for root in roots:
            if replies := threads.get(root["ts"]):
                root |= {"thread_ts": root["ts"], "reply_count": len(replies), "latest_reply": replies[-1].ts}
                root["reply_users"] = list(dict.fromkeys(each.user or each.extra.get("bot_id") for each in replies))[:5]
        return roots

    async def _respond(self, request):
        fields, where = await request.json(), request.match_info
        if "Authorization" in request.headers or fields["response_type"] != "ephemeral" or message_error("", fields):
            self.violations.append(f"a bad answer to a slash command: {fields}")
        self._responses[where["trigger"]] += 1
        expired = time.time() > float(where["trigger"]) + _RESPONSE_SECONDS
        if expired or self._responses[where["trigger"]] > _RESPONSES or not self.response_urls_work:
            return web.Response(status=404, text="used_url")
        if not self.response_urls_take_markdown and any(each["type"] == "markdown" for each in fields["blocks"]):
            return web.Response(status=500, text="invalid_blocks")
        self.private.append(Message(where["channel"], self._ts(), BOT, None, fields, to=where["user"]))
        return web.Response(text="ok")

    def _post(self, channel, thread, fields, **extra):
        self.messages.append(message := Message(channel, self._ts(), BOT, thread, fields, extra=extra))
        self.courier.event(self.envelope(message.wire() | {"channel": channel, "channel_type": "channel"}))
        return message

    def _check(self, method, arguments):
        if arguments["channel"] == "CFOREIGN":
            raise SlackError("not_in_channel")
        if error := message_error(method, arguments):
            self.violations.append(error)
            raise SlackError(error)
        parsed = arguments.get("parse") != "none" or arguments.get("link_names")
        if parsed or re.search(r"<!(channel|here|everyone|subteam)", json.dumps(arguments)):
            self.violations.append(f"a post may ping: {arguments}")

    def _own(self, arguments):
        for message in self.posts():
            if (message.channel, message.ts) == (arguments["channel"], arguments["ts"]):
                return message
        raise SlackError("message_not_found")

    def _messages(self, messages, arguments):
        if arguments["channel"] == "CFOREIGN":
            raise SlackError("not_in_channel")
        oldest, latest = float(arguments.get("oldest", 0)), float(arguments.get("latest", "inf"))
        within = [m for m in messages if m.channel == arguments["channel"] and oldest < float(m.ts) < latest]
        page = self._page("messages", within, arguments)
        return page | {"messages": [message.wire(_wants_metadata(arguments)) for message in page["messages"]]}

    def _changed(self, message, before):
        event = {"type": "message", "subtype": "message_changed", "channel": message.channel, "ts": self._ts()}
        return self.courier.event(self.envelope(event | {"message": message.wire(), "previous_message": before}))

    def _ts(self):
        return f"{int(time.time())}.{next(_ids):06d}"

    def _page(self, name, items, arguments):
        start, size = int(arguments.get("cursor", 0)), min(self.page, int(arguments.get("limit", 100)))
        following = str(start + size) if len(items) > start + size else ""
        more = {"has_more": bool(following), "response_metadata": {"next_cursor": following}}
        return {name: items[start : start + size]} | more
