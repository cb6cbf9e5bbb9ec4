"""Turns a delivery into the text, title and session key of its run, using the route's filter and templates.

It does no I/O, so `threadhand hooks test` shows exactly what the server would do.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from agent.tools.execution import truncate_middle
from agent.util.formatting import escape_markdown, one_line
from bot.features.automation.settings import WebhookSettings
from bot.features.automation.webhooks import payloads, templates
from channels.webhook import deliveries

MAX_TEXT_CHARS = 30_000
MAX_TITLE_CHARS = 2000
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEFAULT_PROMPT = "Say in a few lines what this payload means for the team, and whether anyone must act."


@dataclass(frozen=True)
class IgnoredDelivery:
    """The result for a delivery that is kept but starts no work."""

    reason: str


@dataclass(frozen=True)
class RenderedDelivery:
    """What a route's templates have made of a delivery."""

    title: str
    """The thread's heading, in Markdown."""
    text: str
    """The prompt, the post, or the workflows' input."""
    session_key: str
    """Deliveries with the same key share a thread. An empty key means a new thread."""
    attachment: str
    """The whole payload as text, if it is to be attached as a file. Otherwise it is empty."""


def render_delivery(
    name: str, route: WebhookSettings, headers: Mapping[str, str], raw: bytes
) -> RenderedDelivery | IgnoredDelivery:
    """Render a delivery to the route `name`. Raises `BadPayloadError` and `WebhookTemplateError`."""
    body = payloads.parse(raw, headers.get("content-type", ""))
    event = deliveries.event_type(headers)
    variables = {"body": body, "headers": dict(headers), "event": event, "route": name}
    if route.verify == "github" and event == "ping":
        return IgnoredDelivery("it is GitHub's ping")
    if route.filter and not templates.evaluate_filter(route.filter, variables):
        return IgnoredDelivery("the filter is false")

    payload_text = _SURROGATE.sub("?", body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))
    if route.post:
        text = templates.render("post", route.post, variables, as_post=True)
    elif route.prompt:
        text = templates.render("prompt", route.prompt, variables)
    else:
        text = payload_text if route.workflows else f"{_DEFAULT_PROMPT}\n\n{payload_text}"
    if not text and (route.post or route.prompt):
        return IgnoredDelivery(f"the {'post' if route.post else 'prompt'} came out empty")

    title = templates.render("title", route.title, variables, as_post=True) if route.title else ""
    session_key = templates.render("session_key", route.session_key, variables) if route.session_key else ""
    text_has_whole_payload = len(text) <= MAX_TEXT_CHARS and payload_text in text
    return RenderedDelivery(
        title=truncate_middle(title, MAX_TITLE_CHARS)
        or f"**{escape_markdown(name)}** {escape_markdown(one_line(event, 60)) or 'webhook'}",
        text=text if route.workflows else truncate_middle(text, MAX_TEXT_CHARS),
        session_key=session_key,
        attachment=payload_text if route.attach_payload and not text_has_whole_payload else "",
    )
