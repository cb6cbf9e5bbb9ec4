"""Slack's published limits: the size and shape of a message, and each method's scope and rate."""

import math
import time
from collections import defaultdict, deque

PER_MINUTE = {
    "apps.connections.open": 20,
    "chat.postMessage": 300,
    "chat.update": 50,
    "chat.delete": 50,
    "files.delete": 50,
    "files.completeUploadExternal": 100,
    "conversations.history": 50,
    "conversations.replies": 50,
    "chat.postEphemeral": 100,
    "users.info": 100,
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "usergroups.list": 20,
    "users.list": 20,
    "auth.teams.list": 20,
    "users.conversations": 50,
    **dict.fromkeys(("reactions.add", "conversations.info", "conversations.open", "agents.sessions.setStatus"), 50),
    **dict.fromkeys(("chat.appendStream", "conversations.members", "files.info", "files.getUploadURLExternal"), 100),
}
SCOPES = {
    **dict.fromkeys(("auth.test", "auth.teams.list", "apps.connections.open")),
    **{f"chat.{verb}": "chat:write" for verb in ("postMessage", "postEphemeral", "update", "delete")},
    **{f"chat.{verb}Stream": "chat:write" for verb in ("start", "append", "stop")},
    **{f"files.{verb}": "files:write" for verb in ("getUploadURLExternal", "completeUploadExternal", "delete")},
    **dict.fromkeys(("conversations.history", "conversations.replies"), "{kind}:history"),
    **dict.fromkeys(("conversations.info", "conversations.members", "users.conversations"), "{kind}:read"),
    "conversations.open": "im:write",
    "files.info": "files:read",
    "reactions.add": "reactions:write",
    **dict.fromkeys(("users.info", "users.list"), "users:read"),
    "usergroups.list": "usergroups:read",
    "agents.sessions.setStatus": "assistant:write",
}
KINDS = {"public_channel": "channels", "private_channel": "groups", "im": "im", "mpim": "mpim"}
"""Each type of conversation has scopes of its own."""
CHANNEL_BURST = 4


class Tiers:
    WINDOW_SECONDS = 60

    def __init__(self):
        self._calls = defaultdict(deque)
        self._next_post = defaultdict(float)

    def seconds_to_wait(self, method, channel):
        """0 if the call may go ahead, which then counts."""
        now, calls = time.monotonic(), self._calls[method]
        while calls and calls[0] <= now - self.WINDOW_SECONDS:
            calls.popleft()
        if len(calls) >= PER_MINUTE.get(method, math.inf):
            return math.ceil(calls[0] + self.WINDOW_SECONDS - now)
        if method == "chat.postMessage":  # One a second for each channel, with short bursts.
            if self._next_post[channel] > now + CHANNEL_BURST - 1:
                return 1
            self._next_post[channel] = max(self._next_post[channel], now) + 1
        calls.append(now)
        return 0


def message_error(method, arguments):
    text, blocks = arguments.get("text") or "", arguments.get("blocks") or []
    if "markdown_text" in arguments and (text or blocks):
        return "markdown_text_conflict"
    if not (text or blocks):
        return "no_text"
    if len(text.encode()) > (4000 if method == "chat.update" else 40_000):
        return "msg_too_long"
    if len(blocks) > 50:
        return "msg_blocks_too_many"
    if sum(len(block["text"].encode()) for block in blocks if block["type"] == "markdown") > 12_000:
        return "msg_blocks_too_long"
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    if len(ids) != len(set(ids)) or any(len(each) > 255 for each in ids) or not all(map(_valid_block, blocks)):
        return "invalid_blocks"
    return None


def _valid_block(block):
    match block:
        case {"type": "markdown", "text": str(text)}:
            return bool(text.strip())
        case {"type": "section", "text": text}:
            return _valid_text(text, 3000)
        case {"type": "rich_text", "elements": parts}:
            return bool(parts) and all(map(_valid_rich_text, parts))
        case {"type": "input", "label": label, "element": {"type": "plain_text_input", "action_id": str()}}:
            return label["type"] == "plain_text" and _valid_text(label, 2000)
        case {"type": "context", "elements": elements}:
            return 0 < len(elements) <= 10 and all(_valid_text(each, 3000) for each in elements)
        case {"type": "actions", "elements": buttons}:
            distinct = len({button["action_id"] for button in buttons}) == len(buttons)
            return 0 < len(buttons) <= 25 and distinct and all(map(_valid_button, buttons))
    return False


def _valid_rich_text(part):
    known = part["type"] in ("rich_text_section", "rich_text_preformatted") and part["elements"]
    return known and all(run["type"] in ("text", "link") and run["text"] for run in part["elements"])


def _valid_button(button):
    labelled = button["text"]["type"] == "plain_text" and _valid_text(button["text"], 75)
    return labelled and 0 < len(button["value"]) <= 2000 and len(button["action_id"]) <= 255


def _valid_text(text, most):
    return text.get("type") in ("plain_text", "mrkdwn") and 0 < len(text["text"]) <= most
