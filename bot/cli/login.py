"""`threadhand login`: prints a link that signs the operator in to the console."""

from functools import partial
from typing import Annotated

import typer

from bot.config.base import Config
from bot.feature_api.cli_support import ConfigOption, run_with_database
from bot.web.login import create_operator_link
from storage.engine.database import Database
from storage.queries import logins


def login(
    ctx: typer.Context,
    revoke_all: Annotated[bool, typer.Option("--revoke-all", help="First end everyone's logins and tokens.")] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The port that `serve` was given.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print a new one-time link to the running server's console."""
    run_with_database(ctx, config, partial(_login, revoke_all, port))


async def _login(revoke_all: bool, port: int | None, config: Config, db: Database) -> None:
    http = config.settings.http
    if revoke_all:
        await db.write(lambda conn: logins.revoke(conn, [stored.id for stored in logins.list_active(conn, 0)]))
    print(await create_operator_link(db, http.url(port or http.port)))
