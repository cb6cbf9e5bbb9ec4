"""`threadhand audit`: prints the audit trail."""

import json
from functools import partial
from typing import Annotated, Any

import typer

from agent.util.formatting import one_line
from bot.config.base import Config
from bot.feature_api.cli_support import ConfigOption, SinceOption, format_utc, parse_since, run_with_database
from storage.engine.database import Database
from storage.queries import audit as audit_trail

_PAGE_SIZE = 1000


def audit(
    ctx: typer.Context,
    since: SinceOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line, with nothing shortened.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print every call and decision, oldest first: when, who, what, and under which rule."""
    run_with_database(ctx, config, partial(_print_trail, parse_since(since), as_json))


async def _print_trail(start: float, as_json: bool, config: Config, db: Database) -> None:
    last_id = 0
    while rows := await db.read(audit_trail.page, start, last_id, _PAGE_SIZE):
        for row in rows:
            print(json.dumps(_json_fields(row)) if as_json else _format_row(row))
        last_id = rows[-1].id


def _json_fields(row: audit_trail.AuditRow) -> dict[str, Any]:
    event = row.event
    return {
        "at": format_utc(event.at),
        "what": event.what,
        "person": event.person and event.person.id,
        "name": event.person and event.person.name,
        "tool": row.tool,
        "arguments": row.arguments and json.loads(row.arguments),
        "rule": event.rule,
        "detail": event.detail,
        "account": event.account,
        "place": event.place,
        "session": event.session_id,
        "call": event.call_id,
        "prompt": event.prompt_id,
    }


def _format_row(row: audit_trail.AuditRow) -> str:
    event = row.event
    who = f"{event.person.name} ({event.person.id})" if event.person else "nobody"
    call = f"{row.tool} {row.arguments}" if row.tool else ""
    columns = (who, event.what, call, event.rule and f"under {event.rule}", f"in {event.place}", event.detail)
    return "  ".join([format_utc(event.at), *(one_line(column, 120) for column in columns if column)])
