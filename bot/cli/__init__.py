"""The `threadhand` command."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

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
from bot.features.automation.webhooks.cli import hooks
from bot.features.exports.cli import export
from bot.features.mcp.cli import mcp

_PANELS: dict[str, tuple[Callable[..., None] | typer.Typer, ...]] = {
    "Set up": (init, doctor, slack, matrix, mcp),
    "Run": (serve, chat, login, worker),
    "Look back": (audit, usage, feedback, export, hooks),
    "Keep the data": (backup, restore, copy_sqlite, erase, keys),
}

main = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for panel, commands in _PANELS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            main.add_typer(command, rich_help_panel=panel)
        else:
            main.command(rich_help_panel=panel)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"threadhand {version('threadhand')}")
        raise typer.Exit


@main.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """An AI agent that a whole team shares through Slack and Matrix."""
