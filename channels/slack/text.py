"""The words of a Slack message, wherever in it they are, as Markdown."""

import re
from collections.abc import Iterator
from typing import Any

PERSON = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
UNNAMED_PLACE = re.compile(r"<#(\w+)\|?>")
_WORDS = ("pretext", "title", "text", "alt_text", "value", "footer")
_CHILDREN = ("blocks", "message_blocks", "message", "elements", "fields", "rows")
_CONTROLS = ("actions", "input")


def plain(text: str, me: str) -> str:
    """The text as its author typed it, without a mention of the bot at either end."""

    def token(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target.startswith("@"):
            return "@Threadhand" if target == f"@{me}" else target
        if target.startswith("!date"):
            return label
        if target.startswith(("#", "!")):
            return ("#" if target.startswith("#") else "@") + (label.lstrip("@") or target[1:])
        if label and re.sub(r"\A(https?://|mailto:|tel:)", "", target) == label:
            return label  # Slack made the link of what was typed.
        return f"[{label}]({target})" if label and label != target else target

    mention = rf"<@{re.escape(me)}(?:\|[^<>]*)?>"
    text = re.sub(r"<([^<>]+)>", token, re.sub(rf"^{mention}[:,]?|{mention}$", "", text.strip()))
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def of_message(text: str, blocks: list[Any], *, from_bot: bool) -> str:
    """An app's `text` is often only a summary of its blocks. A person's repeats their rich text in full."""
    if text and not from_bot:
        blocks = [block for block in blocks if not (isinstance(block, dict) and block.get("type") == "rich_text")]
    words = "\n".join(_words(blocks))
    return words if text.rstrip("…") in words else f"{text}\n{words}".strip()


def of_attachment(attachment: dict[str, Any]) -> str:
    own = {
        name: value for name, value in attachment.items() if not (name == "message_blocks" and attachment.get("text"))
    }
    return "\n".join(_words(own)) or str(attachment.get("fallback") or "")


def _words(value: Any) -> Iterator[str]:
    match value:
        case str() if value:
            yield value
        case list():
            for item in value:
                yield from _words(item)
        case {"type": "table", "rows": list(rows)}:
            yield from (" | ".join(_words(row)) for row in rows)
        case {"type": "rich_text_section" | "rich_text_preformatted" | "rich_text_quote", "elements": list(runs)}:
            yield "".join(_words(runs))
        case {"type": "user", "user_id": str(user)}:
            yield f"<@{user}>"
        case {"type": "channel", "channel_id": str(channel)}:
            yield f"<#{channel}>"
        case {"type": "link", "url": str(url), **rest}:
            yield f"<{url}|{rest.get('text') or ''}>"
        case {"type": "emoji", "name": str(name)}:
            yield f":{name}:"
        case dict() if value.get("type") not in _CONTROLS:
            for name in (*_WORDS, *_CHILDREN):
                yield from _words(value.get(name))
