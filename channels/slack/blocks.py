"""Renders a post as a Slack message in which the model's text can ping nobody and load nothing."""

import re
from typing import Any

from channels.contract import Post

MAX_BYTES = 11_500
"""A message's `markdown` blocks may hold 12,000 characters, which Slack at times counts in bytes."""
_SECTION_CHARS = 3000
_SUMMARY_BYTES = 600
_EVENT_TYPE = "threadhand_post"

# Slack's tokens are live inside Markdown too. Escaping every `<`, or any `&`, would corrupt code and links.
_TOKEN = re.compile(r"<(?=[@#]|!(?!--|doctype\b|\[CDATA))", re.IGNORECASE)
_SPECIAL = re.compile(rf"{_TOKEN.pattern}|!(?=\[)|&(?=lt;|gt;|amp;)", re.IGNORECASE)

Json = dict[str, Any]


def disarm(text: str) -> str:
    # `![a]` alone is an image only if `[a]:` is defined somewhere, so `vec![1]` can usually stay as it is.
    end = len(text) if "]:" in text else max(text.rfind("]("), text.rfind("]["), 0)
    return _TOKEN.sub("&lt;", text[:end].replace("![", "!\u200b[") + text[end:])


def _spell_out(text: str) -> str:
    """For a prompt, whose arguments are JSON and must be shown exactly: the same JSON, with nothing to disarm."""
    return _SPECIAL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def measure(text: str) -> int:
    return len(_spell_out(text).encode())


def message(post: Post, *, plain: bool = False) -> Json:
    """The `text` and `blocks`. With `plain` the Markdown is shown as written, for when Slack can't convert it."""
    text = _spell_out(post.text) if post.kind == "prompt" else disarm(post.text)
    blocks: list[Json] = [{"type": "markdown", "text": text}]
    if plain:
        starts = range(0, len(text), _SECTION_CHARS)
        blocks = [{"type": "section", "text": _plain(text[at : at + _SECTION_CHARS])} for at in starts]
    if post.prompt_id:
        buttons = [_button("approve", "Approve", post.prompt_id) | {"style": "primary"}]
        buttons += [_button("session", "Approve for this session", post.prompt_id)] * post.grantable
        buttons += [_button("deny", "Deny", post.prompt_id) | {"style": "danger"}]
        blocks.append({"type": "actions", "elements": buttons})
    # Slack may drop metadata, and does drop a `markdown` block's id, so every message has this line to be known by.
    if post.footer or not post.private_to:
        footer = _TOKEN.sub("&lt;", post.footer or "Threadhand")[:2000]
        blocks.append({"type": "context", "block_id": post.marker, "elements": [_plain(footer)]})
    return {"text": _summary(post.text), "blocks": blocks}


def metadata(post: Post) -> Json:
    return {"event_type": _EVENT_TYPE, "event_payload": {"marker": post.marker}}


def carries(found: Json, marker: str) -> bool:
    payload = (found.get("metadata") or {}).get("event_payload") or {}
    return payload.get("marker") == marker or any(b.get("block_id") == marker for b in found.get("blocks") or ())


def _summary(text: str) -> str:
    """What a notification shows."""
    start = text.encode()[:_SUMMARY_BYTES].decode(errors="ignore")
    start += "…" * (start != text)
    return start.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _button(choice: str, label: str, prompt_id: str) -> Json:
    return {"type": "button", "action_id": choice, "text": _plain(label), "value": prompt_id}
