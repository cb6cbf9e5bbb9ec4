"""Renders a post as the content of a Matrix event that mentions nobody."""

import json
from html import escape

from channels.contract import Post
from channels.markup import to_html
from channels.matrix.api import Json

PROMPT_FIELD = "org.threadhand.prompt"
MAX_BYTES = 36_000
"""An event may have 65,536 bytes. Encryption adds a third, and the footer and an edit's fallback need room."""
_FALLBACK_CHARS = 100
_FOOTER_CHARS = 300


def measure(text: str) -> int:
    # As nio encrypts it: JSON with everything outside ASCII escaped.
    text = _disarm(text)
    return len(json.dumps([text, to_html(text)]))


def message(post: Post) -> Json:
    content = _shown(post)
    if post.thread and not post.private_to:
        fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": post.thread}}
        content["m.relates_to"] = {"rel_type": "m.thread", "event_id": post.thread} | fallback
    if post.prompt_id:
        content[PROMPT_FIELD] = post.prompt_id
    return content


def edit(event_id: str, post: Post) -> Json:
    new = _shown(post)
    return {
        "msgtype": new["msgtype"],
        "body": f"* {new['body'][:_FALLBACK_CHARS]}",
        "m.mentions": {},
        "m.new_content": new,
        "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
    }


def _shown(post: Post) -> Json:
    body = _disarm(post.text)
    html = to_html(body)
    if footer := _disarm(post.footer):
        # A prompt's footer ends in how to decide it, so a long one loses its middle.
        half = _FOOTER_CHARS // 2
        footer = footer if len(footer) <= _FOOTER_CHARS else f"{footer[:half]}…{footer[-half:]}"
        body += f"\n\n{footer}"
        html += f'<p><span data-mx-color="#808080">{escape(footer)}</span></p>'
    return {
        "msgtype": "m.notice" if post.kind == "notice" and not post.private_to else "m.text",
        "body": body,
        "format": "org.matrix.custom.html",
        "formatted_body": html,
        "m.mentions": {},
        "com.beeper.linkpreviews": [],
    }


def _disarm(text: str) -> str:
    """Older clients ignore `m.mentions`, and ping everyone for this word."""
    return text.replace("@room", "@\u2060room")
