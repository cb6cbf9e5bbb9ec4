"""What a route makes of a payload. It does no I/O, so `threadhand hooks test` shows the very same."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from agent.tools.running import cap
from agent.wording import escape, one_line
from bot.automation import payloads, templates
from bot.automation.settings import RouteSettings
from channels.webhook import senders

MAX_TEXT_CHARS = 30_000
MAX_TITLE_CHARS = 2000
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEFAULT_PROMPT = "Say in a few lines what this payload means for the team, and whether anyone must act."


@dataclass(frozen=True)
class Ignored:
    why: str


@dataclass(frozen=True)
class Reading:
    title: str
    """In Markdown."""
    text: str
    """The prompt, the post, or the workflows' input."""
    key: str
    payload: str
    """All of it as text, if it is to be attached."""


def read(name: str, route: RouteSettings, headers: Mapping[str, str], raw: bytes) -> Reading | Ignored:
    """Raises `BadPayload` and `TemplateError`."""
    body, event = payloads.parse(raw, headers.get("content-type", "")), senders.event(headers)
    variables = {"body": body, "headers": dict(headers), "event": event, "route": name}
    if route.verify == "github" and event == "ping":
        return Ignored("it is GitHub's ping")
    if route.filter and not templates.passes(route.filter, variables):
        return Ignored("the filter is false")

    whole = _SURROGATE.sub("?", body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))
    if route.post:
        text = templates.render("post", route.post, variables, as_post=True)
    elif route.prompt:
        text = templates.render("prompt", route.prompt, variables)
    else:
        text = whole if route.workflows else f"{_DEFAULT_PROMPT}\n\n{whole}"
    if not text and (route.post or route.prompt):
        return Ignored(f"the {'post' if route.post else 'prompt'} came out empty")

    title = templates.render("title", route.title, variables, as_post=True) if route.title else ""
    key = templates.render("session_key", route.session_key, variables) if route.session_key else ""
    shown_whole = len(text) <= MAX_TEXT_CHARS and whole in text
    return Reading(
        cap(title, MAX_TITLE_CHARS) or f"**{escape(name)}** {escape(one_line(event, 60)) or 'webhook'}",
        text if route.workflows else cap(text, MAX_TEXT_CHARS),
        key,
        whole if route.attach_payload and not shown_whole else "",
    )
