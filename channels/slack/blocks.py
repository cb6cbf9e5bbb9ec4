"""Renders a post as a Slack message in which the model's text can ping no channel and load nothing."""

import re
from collections.abc import Mapping
from dataclasses import replace

from channels.base import Post
from channels.formatting.code_spans import replace_by_context, split_by_code_matches
from channels.formatting.maths.unicode_text import formulas_to_unicode, text_with_unicode_maths
from channels.formatting.mentions import link_names
from channels.slack import rich_text
from channels.slack.api import Json

MAX_BYTES = 11_500
"""A message's `markdown` blocks may hold 12,000 characters, which Slack at times counts in bytes."""
_SECTION_CHARS = 3000
_SUMMARY_BYTES = 600
_LABEL_CHARS = 75
_EVENT_TYPE = "threadhand_post"

_MOST_BLOCKS = 40

# Slack's tokens are live inside Markdown too. Escaping every `<`, or any `&`, would corrupt code and links.
_TOKEN = re.compile(r"<(?=[@#]|!(?!--|doctype\b|\[CDATA))", re.IGNORECASE)
_COMPLETE_TOKEN = re.compile(r"<(?=[@#][\w.-]+[|>]|!(?:channel|here|everyone|group|subteam|date)\b)", re.IGNORECASE)
"""What Slack could take for a mention. Other code that begins so, such as `<#if x>`, is harmless."""
_UNSAFE = re.compile(rf"{_TOKEN.pattern}|!(?=\[)", re.IGNORECASE)
_SPECIAL = re.compile(rf"{_UNSAFE.pattern}|&(?=lt;|gt;|amp;)", re.IGNORECASE)


def disarm(text: str) -> str:
    """Markdown that mentions nobody and loads no image. In code, only a complete token is changed."""
    # `![a]` alone is an image only if `[a]:` is defined somewhere.
    end = len(text) if "]:" in text else max(text.rfind("]("), text.rfind("]["), 0)

    def in_prose(found: re.Match[str]) -> str:
        return "&lt;" if found[0] == "<" else "!\u200b" if found.end() < end else "!"

    return _COMPLETE_TOKEN.sub("&lt;", replace_by_context(_UNSAFE, text, in_prose=in_prose))


def disarm_growing(text: str) -> str:
    """For a stream, which can't take back the start of a token once the rest of it comes."""
    return _TOKEN.sub("&lt;", disarm(text))


def _spell_out(text: str) -> str:
    """For a prompt, whose arguments are JSON and must be shown exactly: the same JSON, with nothing to disarm."""

    def in_code(found: re.Match[str]) -> str:
        return _json_escape(found) if found[0] == "&" or _COMPLETE_TOKEN.match(text, found.start()) else found[0]

    return replace_by_context(_SPECIAL, text, in_prose=_json_escape, in_code=in_code)


def _json_escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def measure(text: str) -> int:
    # Whether its maths will be converted depends on the kind of post, and either form may be the longer.
    return max(len(_SPECIAL.sub(_json_escape, form).encode()) for form in {text, formulas_to_unicode(text)})


def render_message(post: Post, places: Mapping[str, str] | None = None, *, plain: bool = False) -> Json:
    """The `text` and `blocks`. With `plain` the Markdown is shown as written, for when Slack can't convert it.

    `places` has the id for each `#name` that may become a link.
    """
    post = replace(post, text=text_with_unicode_maths(post))
    people = {f"@{name}": _mention(person) for name, person in post.names}
    # A model may write a person's id as Slack's own token, which is disarmed like any other.
    people |= {f"&lt;{name}>": mention for name, mention in people.items()}
    links = people | {name: f"<#{place}>" for name, place in (places or {}).items()} if post.kind != "prompt" else {}

    blocks: list[Json] = []
    named, unlinked = [], []
    for text, literal in _sections(post):
        linked, found = link_names(_spell_out(text) if post.kind == "prompt" else disarm(text), links)
        mentions = [people[name] for name in found if name in people]
        named += mentions
        unlinked += mentions if literal or plain else []
        blocks.append(rich_text.render_block(text) if literal else {"type": "markdown", "text": linked})
    if plain:
        text = _spell_out(post.text) if post.kind == "prompt" else _COMPLETE_TOKEN.sub("&lt;", post.text)
        starts = range(0, len(text), _SECTION_CHARS)
        blocks = [{"type": "section", "text": _plain(text[at : at + _SECTION_CHARS])} for at in starts]
    notified = list(dict.fromkeys([*map(_mention, post.notify), *unlinked]))
    if notified:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": " ".join(notified), "verbatim": True}})
    if post.progress:
        blocks.append({"type": "context", "elements": [_plain(_quiet("\n".join(map(str, post.progress))))]})
    blocks += control_blocks(post)
    if post.footer or not post.private_to:
        blocks.append(marker_block(post))
    return {"text": " ".join([_summary(post), *dict.fromkeys([*notified, *named])]), "blocks": blocks}


def _sections(post: Post) -> list[tuple[str, bool]]:
    """The post's text in parts, each with whether its code holds a token.

    Inside Markdown, such code would either mention someone or show an escape, so that part is sent as rich text.
    """
    found = [(post.text, False)] if post.kind == "prompt" else split_by_code_matches(_COMPLETE_TOKEN, post.text)
    return found if len(found) <= _MOST_BLOCKS else [(post.text, True)]


def control_blocks(post: Post) -> list[Json]:
    if post.draft:
        return [_actions(_button("stop", "Stop", "stop"))]
    if not post.prompt_id:
        return []
    if post.options is not None:
        numbered = enumerate(post.options, 1)
        answers = [_button(f"answer-{n}", option, f"{post.prompt_id} {option}") for n, option in numbered if option]
        return [_actions(*answers)] if answers else []
    buttons = [_button("approve", "Approve", post.prompt_id) | {"style": "primary"}]
    buttons += [_button("session", "Approve for this session", post.prompt_id)] * post.grantable
    buttons += [_button("deny", "Deny", post.prompt_id) | {"style": "danger"}]
    # What is typed here comes along with the click. A dialog would be lost whenever the bot is slow to open it.
    field = {"type": "plain_text_input", "action_id": "reason", "max_length": 500}
    reason = {"type": "input", "block_id": "reason", "optional": True, "element": field}
    return [reason | {"label": _plain("Reason, if you deny")}, _actions(*buttons)]


def marker_block(post: Post) -> Json:
    """Slack may drop metadata, and does drop a `markdown` block's id, so every message has this line to be known by."""
    return {"type": "context", "block_id": post.marker, "elements": [_plain(_quiet(post.footer or "Threadhand"))]}


def marker_metadata(post: Post) -> Json:
    return {"event_type": _EVENT_TYPE, "event_payload": {"marker": post.marker}}


def has_marker(found: Json, marker: str) -> bool:
    payload = (found.get("metadata") or {}).get("event_payload") or {}
    return payload.get("marker") == marker or any(b.get("block_id") == marker for b in found.get("blocks") or ())


def _summary(post: Post) -> str:
    """What a notification shows."""
    text = post.text.partition("\n")[0] if post.kind == "prompt" else post.text
    start = text.encode()[:_SUMMARY_BYTES].decode(errors="ignore")
    start = (re.sub(r"\\([^\w\s]|_)|\*\*|`|^#+ ", r"\1", start, flags=re.MULTILINE) or "…") + "…" * (start != text)
    return start.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _mention(person: str) -> str:
    return f"<@{person.removeprefix('slack:')}>"


def _quiet(text: str) -> str:
    return _TOKEN.sub("&lt;", text)[:2000]


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _actions(*buttons: Json) -> Json:
    return {"type": "actions", "elements": list(buttons)}


def _button(action: str, label: str, value: str) -> Json:
    label = _quiet(label)
    label = label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 1]}…"
    return {"type": "button", "action_id": action, "text": _plain(label), "value": value}
