"""`threadhand feedback`: prints people's ratings of answers."""

import json
from functools import partial
from typing import Annotated

import typer

from agent.util.formatting import one_line
from bot.config.base import Config
from bot.feature_api.cli_support import ConfigOption, SinceOption, format_utc, parse_since, run_with_database
from storage.engine.database import Database
from storage.queries.feedback import TurnRating, latest_ratings


def feedback(
    ctx: typer.Context,
    since: SinceOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print each person's 👍 or 👎 on each answer, oldest first."""
    run_with_database(ctx, config, partial(_print_ratings, parse_since(since), as_json))


async def _print_ratings(start: float, as_json: bool, config: Config, db: Database) -> None:
    ratings = await db.read(latest_ratings, start)
    for rating in ratings:
        print(_format_json(rating) if as_json else _format_line(rating))
    if not as_json:
        good = sum(rating.feedback.value > 0 for rating in ratings)
        print(f"👍 {good}  👎 {len(ratings) - good}")


def _format_json(rating: TurnRating) -> str:
    vote = rating.feedback
    who = {"at": format_utc(vote.at), "value": vote.value, "person": vote.person.id, "name": vote.person.name}
    where = {"account": rating.account, "place": rating.place, "session": rating.session_id, "turn": vote.turn_id}
    return json.dumps(who | where)


def _format_line(rating: TurnRating) -> str:
    vote = rating.feedback
    thumb = "👍" if vote.value > 0 else "👎"
    who = f"{one_line(vote.person.name, 80)} ({vote.person.id})"
    return f"{format_utc(vote.at)}  {thumb}  {who}  in {rating.place}  session {rating.session_id}  turn {vote.turn_id}"
