"""`threadhand usage`: prints the tokens and the cost of model calls, summed or one by one."""

import json
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from typing import Annotated

import typer

from agent.permissions.budgets import format_dollars
from bot.config.base import Config
from bot.feature_api.cli_support import ConfigOption, SinceOption, format_utc, parse_since, run_with_database
from storage.engine.database import Database
from storage.queries import usage as usage_queries
from storage.schema.columns import values_of

_PAGE_SIZE = 5000


class UsageGrouping(StrEnum):
    """The field by which `threadhand usage` sums the calls."""

    MODEL = auto()
    PERSON = auto()
    PLACE = auto()
    PURPOSE = auto()


@dataclass
class _Totals:
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0


def usage(
    ctx: typer.Context,
    since: SinceOption = "30d",
    by: Annotated[UsageGrouping, typer.Option(help="What to sum by.")] = UsageGrouping.MODEL,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object for each call, and no sums.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print the tokens and the cost of the model calls."""
    run_with_database(ctx, config, partial(_print_usage, parse_since(since), by, as_json))


async def _print_usage(start: float, by: UsageGrouping, as_json: bool, config: Config, db: Database) -> None:
    groups: defaultdict[str, _Totals] = defaultdict(_Totals)
    last_id = 0
    while rows := await db.read(usage_queries.page, start, last_id, _PAGE_SIZE):
        for _, payer, call in rows:
            fields = values_of(payer) | values_of(call) | {"at": format_utc(call.at)}
            if as_json:
                print(json.dumps(fields))
            totals = groups[fields[by]]
            totals.calls += 1
            totals.input_tokens += call.input_tokens
            totals.cached_tokens += call.cached_tokens
            totals.output_tokens += call.output_tokens
            totals.usd += call.usd or 0
        last_id = rows[-1][0]
    if not as_json:
        _print_table(by, groups)


def _print_table(by: UsageGrouping, groups: dict[str, _Totals]) -> None:
    """Print one row for each group, the most expensive first."""
    width = max(map(len, [by, *groups]))
    print(f"{by:{width}}", *(f"{heading:>13}" for heading in ("calls", "input", "cached", "output", "known cost")))
    for name, totals in sorted(groups.items(), key=lambda item: (-item[1].usd, -item[1].input_tokens)):
        counts = (totals.calls, totals.input_tokens, totals.cached_tokens, totals.output_tokens)
        print(f"{name:{width}}", *(f"{count:13,}" for count in counts), f"{format_dollars(totals.usd):>13}")
