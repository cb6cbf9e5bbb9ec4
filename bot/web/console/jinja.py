"""The console's Jinja environment, with filters for times, places, numbers and Markdown. All else is escaped."""

import json
import time
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from agent.permissions.budgets import format_dollars
from agent.tools.execution import truncate_middle
from agent.util.durations import format_duration
from channels.formatting.maths.mathml import to_mathml
from channels.formatting.safe_html import to_html

MAX_PRETTY_CHARS = 20_000
"""The most characters shown of a call's arguments, a result or a webhook's payload."""


@pass_context
def _format_time(context: Context, at: float) -> Markup:
    zone: tzinfo = context["zone"]
    local = datetime.fromtimestamp(at, zone)
    today = datetime.fromtimestamp(time.time(), zone)
    shown = f"{local:%H:%M}" if local.date() == today.date() else f"{local.day} {local:%b %Y, %H:%M}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(local.isoformat(timespec="seconds"), shown)


@pass_context
def _format_place(context: Context, names: tuple[str, ...]) -> str:
    if not names or names[0] == "nowhere:":
        return "nowhere"
    platform = names[0].partition(":")[0].capitalize()
    if names[0].startswith(("web:", "terminal:")) or any(name.endswith(":dm") for name in names):
        return f"{platform} DM" if platform in ("Slack", "Matrix") else platform
    return f"{platform} {context['titles'].get(names[0]) or names[0].partition(':')[2]}"


def _format_json(text: str) -> str:
    """Indent the text if it is JSON, and truncate it."""
    try:
        return truncate_middle(json.dumps(json.loads(text), indent=2, ensure_ascii=False), MAX_PRETTY_CHARS)
    except (ValueError, RecursionError):
        return truncate_middle(text, MAX_PRETTY_CHARS)


def _format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else format_duration(seconds)


def _format_markdown(text: str, maths: bool = False) -> Markup:
    # This is safe to mark as HTML, because `to_html` escapes any tags in the text.
    return Markup(to_html(text, to_mathml if maths else None))


@cache
def environment_for(template_folders: tuple[Path, ...]) -> Environment:
    """Return the environment that loads templates from these folders. It is cached, and so are its templates."""
    environment = Environment(
        loader=FileSystemLoader(template_folders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "when": _format_time,
        "place": _format_place,
        "pretty": _format_json,
        "dollars": format_dollars,
        "number": "{:,}".format,
        "seconds": _format_seconds,
        "markdown": _format_markdown,
    }
    return environment
