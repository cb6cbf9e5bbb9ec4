"""What the commands that print records have in common."""

import time
from datetime import UTC, datetime
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from agent.duration import Seconds

SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help='Only the last "24h", "7d" and so on.')]


def start_of(since: str | None) -> float:
    """Return the time that a `--since` option such as "24h" means, or 0 if the option was not given."""
    try:
        return time.time() - TypeAdapter(Seconds).validate_python(since) if since else 0
    except ValidationError:
        raise typer.BadParameter('write it like "30m", "24h" or "7d".', param_hint="--since") from None


def utc(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
