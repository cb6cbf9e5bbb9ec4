"""Renders a post as a Slack message, in which the model's text can ping no channel and load no image."""

import re
from collections.abc import Mapping
from dataclasses import replace

from channels.base import Post
from channels.formatting.code_spans import replace_by_context, split_by_code_matches
from channels.formatting.maths.unicode_text import formulas_to_unicode, text_with_unicode_maths
from channels.formatting.mentions import link_names
from channels.slack import mrkdwn, rich_text
from channels.slack.api import Json

MAX_BYTES = 11_500
"""A message's `markdown` blocks may hold 12,000 characters, which Slack at times counts in bytes."""
_SECTION_CHARS = 3000
_SUMMARY_BYTES = 600
_LABEL_CHARS = 75
_EVENT_TYPE = "threadhand_post"

_MAX_BLOCKS = 40

# Slack also interprets its tokens, such as `<!channel>`, inside Markdown. Escaping every `<`, or any `&`, would corrupt
# code and links.
_TOKEN = re.compile(r"<(?=[@#]|!(?!--|doctype\b|\[CDATA))", re.IGNORECASE)
_COMPLETE_TOKEN = re.compile(r"<(?=[@#][\w.-]+[|>]|!(?:channel|here|everyone|group|subteam|date)\b)", re.IGNORECASE)
"""Matches what Slack could read as a mention. Other code that begins the same way, such as `<#if x>`, is harmless."""
_UNSAFE = re.compile(rf"{_TOKEN.pattern}|!(?=\[)", re.IGNORECASE)
_SPECIAL = re.compile(rf"{_UNSAFE.pattern}|&(?=lt;|gt;|amp;)", re.IGNORECASE)


def neutralise_mentions_and_images(text: str) -> str:
    """Return Markdown that mentions nobody and loads no image. In code, only a complete token is changed."""
    # `![a]` alone is an image only if `[a]:` is defined somewhere.
    last_image_end = len(text) if "]:" in text else max(text.rfind("]("), text.rfind("]["), 0)

    def in_prose(match: re.Match[str]) -> str:
        if match[0] == "<":
            return "&lt;"
        return "!\u200b" if match.end() < last_image_end else "!"

    return _COMPLETE_TOKEN.sub("&lt;", replace_by_context(_UNSAFE, text, in_prose=in_prose))


def neutralise_partial_text(text: str) -> str:
    """Disarm the start of a token too, because a stream can't take that back once the rest of the token arrives."""
    return _TOKEN.sub("&lt;", neutralise_mentions_and_images(text))


def _escape_as_json(text: str) -> str:
    """Make a prompt harmless with JSON escapes. Its arguments are JSON, and must keep their exact meaning."""

    def in_code(match: re.Match[str]) -> str:
        return _json_escape(match) if match[0] == "&" or _COMPLETE_TOKEN.match(text, match.start()) else match[0]

    return replace_by_context(_SPECIAL, text, in_prose=_json_escape, in_code=in_code)


def _json_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def max_rendered_bytes(text: str) -> int:
    """Return the largest size in bytes that the text can have once it is rendered."""
    # Whether its maths will be converted depends on the kind of post, and either form may be the longer.
    return max(len(_SPECIAL.sub(_json_escape, form).encode()) for form in {text, formulas_to_unicode(text)})


def render_message(post: Post, places: Mapping[str, str] | None = None, *, plain: bool = False) -> Json:
    """Return the `text` and `blocks` of the message that shows a post.

    `places` has the id for each `#name` that may become a link. With `plain`, the Markdown is shown as written, for
    when Slack can't convert it.
    """
    post = replace(post, text=text_with_unicode_maths(post))
    people = {f"@{name}": _mention(person) for name, person in post.names}
    # A model may write a person's id as Slack's own token, which is disarmed like any other.
    people |= {f"&lt;{name}>": mention for name, mention in people.items()}
    place_links = {name: f"<#{place}>" for name, place in (places or {}).items()}
    links = {} if post.kind == "prompt" else people | place_links

    blocks: list[Json] = []
    mentioned = []
    mentions_below = [_mention(person) for person in post.notify]
    for text, as_rich_text in _split_for_blocks(post):
        linked, names = link_names(
            _escape_as_json(text) if post.kind == "prompt" else neutralise_mentions_and_images(text), links
        )
        mentions = [people[name] for name in names if name in people]
        mentioned += mentions
        if as_rich_text or plain:  # Such a block can't hold a mention.
            mentions_below += mentions
        blocks.append(rich_text.render_block(text) if as_rich_text else {"type": "markdown", "text": linked})
    if plain:
        blocks = _plain_blocks(post)
    if mentions_below:
        line = " ".join(dict.fromkeys(mentions_below))
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": line, "verbatim": True}})
    if post.progress:
        progress = _disarm_plain("\n".join(map(str, post.progress)))
        blocks.append({"type": "context", "elements": [_plain_text(progress)]})
    blocks += control_blocks(post)
    if post.footer or not post.private_to:
        blocks.append(marker_block(post))
    notification = " ".join([_notification_text(post), *dict.fromkeys([*mentions_below, *mentioned])])
    return {"text": notification, "blocks": blocks}


def _plain_blocks(post: Post) -> list[Json]:
    text = _escape_as_json(post.text) if post.kind == "prompt" else _COMPLETE_TOKEN.sub("&lt;", post.text)
    starts = range(0, len(text), _SECTION_CHARS)
    return [{"type": "section", "text": _plain_text(text[start : start + _SECTION_CHARS])} for start in starts]


def _split_for_blocks(post: Post) -> list[tuple[str, bool]]:
    """Split the post's text into parts, each with whether its code holds a Slack token.

    Inside Markdown, such code would either mention someone or show an escape, so that part is sent as rich text.
    """
    parts = [(post.text, False)] if post.kind == "prompt" else split_by_code_matches(_COMPLETE_TOKEN, post.text)
    return parts if len(parts) <= _MAX_BLOCKS else [(post.text, True)]


def control_blocks(post: Post) -> list[Json]:
    """Return the buttons under a post: Stop for a draft, the options of a question, or the choices of an approval."""
    if post.draft:
        return [_actions(_button("stop", "Stop", "stop"))]
    if not post.prompt_id:
        return []
    if post.options is not None:
        numbered = enumerate(post.options, 1)
        answers = [_button(f"answer-{n}", option, f"{post.prompt_id} {option}") for n, option in numbered if option]
        return [_actions(*answers)] if answers else []
    buttons = [_button("approve", "Approve", post.prompt_id) | {"style": "primary"}]
    if post.grantable:
        buttons.append(_button("session", "Approve for this session", post.prompt_id))
    buttons.append(_button("deny", "Deny", post.prompt_id) | {"style": "danger"})
    # Text typed into this input arrives with the click. A dialog would be lost whenever the bot is slow to open it.
    reason_input = {"type": "plain_text_input", "action_id": "reason", "max_length": 500}
    reason = {"type": "input", "block_id": "reason", "optional": True, "element": reason_input}
    return [reason | {"label": _plain_text("Reason, if you deny")}, _actions(*buttons)]


def marker_block(post: Post) -> Json:
    """Return the footer line, whose block id is the post's marker.

    The marker is how the bot recognises its message. Slack may drop metadata, and does drop a `markdown` block's id.
    """
    return {
        "type": "context",
        "block_id": post.marker,
        "elements": [_plain_text(_disarm_plain(post.footer or "Threadhand"))],
    }


def marker_metadata(post: Post) -> Json:
    return {"event_type": _EVENT_TYPE, "event_payload": {"marker": post.marker}}


def has_marker(message: Json, marker: str) -> bool:
    """Return whether a message from Slack's history carries this marker, in its metadata or in a block."""
    payload = (message.get("metadata") or {}).get("event_payload") or {}
    return payload.get("marker") == marker or any(
        block.get("block_id") == marker for block in message.get("blocks") or ()
    )


def _notification_text(post: Post) -> str:
    """Return the start of the post without its Markdown, for Slack to show in a notification."""
    text = post.text.partition("\n")[0] if post.kind == "prompt" else post.text
    start = text.encode()[:_SUMMARY_BYTES].decode(errors="ignore")
    summary = re.sub(r"\\([^\w\s]|_)|\*\*|`|^#+ ", r"\1", start, flags=re.MULTILINE) or "…"
    if start != text:
        summary += "…"
    return mrkdwn.escape(summary)


def _mention(person: str) -> str:
    return f"<@{person.removeprefix('slack:')}>"


def _disarm_plain(text: str) -> str:
    return _TOKEN.sub("&lt;", text)[:2000]


def _plain_text(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _actions(*buttons: Json) -> Json:
    return {"type": "actions", "elements": list(buttons)}


def _button(action: str, label: str, value: str) -> Json:
    label = _disarm_plain(label)
    label = label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 1]}…"
    return {"type": "button", "action_id": action, "text": _plain_text(label), "value": value}
