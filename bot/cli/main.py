"""Builds the `threadhand` command from the core's subcommands and those of the features."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer

from bot.app.features import FEATURES
from bot.cli.audit import audit
from bot.cli.backup import backup
from bot.cli.chat import chat
from bot.cli.copy_sqlite import copy_sqlite
from bot.cli.doctor.command import doctor
from bot.cli.erase import erase
from bot.cli.feedback import feedback
from bot.cli.init.command import init
from bot.cli.keys import keys
from bot.cli.login import login
from bot.cli.matrix import matrix
from bot.cli.restore import restore
from bot.cli.serve import serve, worker
from bot.cli.slack import slack
from bot.cli.usage import usage
from bot.feature_api.feature import Feature

_CORE_COMMANDS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Set up": [init, doctor, slack, matrix],
    "Run": [serve, chat, login, worker],
    "Look back": [audit, usage, feedback],
    "Keep the data": [backup, restore, copy_sqlite, erase, keys],
}
"""The core's subcommands under the headings of `--help`. The features' subcommands are listed after them."""


def build_cli(features: Sequence[type[Feature[Any]]] = FEATURES) -> typer.Typer:
    """Return the command. Each subcommand finds `features` in its context, and loads the config with them."""
    cli = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, context_settings={"obj": features}
    )
    cli.callback()(_global_options)
    commands = {heading: list(listed) for heading, listed in _CORE_COMMANDS.items()}
    for feature in features:
        for entry in feature().cli_commands():
            commands.setdefault(entry.heading, []).append(entry.command)

    for heading, listed in commands.items():
        for command in listed:
            if isinstance(command, typer.Typer):
                cli.add_typer(command, rich_help_panel=heading)
            else:
                cli.command(rich_help_panel=heading)(command)
    return cli


def _print_version(requested: bool) -> None:
    if requested:
        print(f"threadhand {version('threadhand')}")
        raise typer.Exit


def _global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """An AI agent that a whole team shares through Slack and Matrix."""
