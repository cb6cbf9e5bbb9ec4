"""`threadhand init`: asks its questions, and writes the config and the .env beside it."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from bot.config.base import StartError
from bot.config.dotenv_file import append_variables, parse_variables
from bot.config.environment import read_environment
from bot.config.file_editor import errors_naming, read_if_exists, write
from bot.config.loader import DEFAULT_FILE
from bot.feature_api.cli_support import exit_on_operator_error


def init(
    config: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the config.")] = DEFAULT_FILE,
    model: Annotated[str | None, typer.Option(help="The model's name at its server.")] = None,
    base_url: Annotated[str | None, typer.Option(help="That server's address. By default OpenAI's.")] = None,
    slack: Annotated[bool | None, typer.Option(help="Use Slack. By default, unless Matrix alone is set.")] = None,
    matrix_homeserver: Annotated[str | None, typer.Option(help="As in https://matrix.example.org.")] = None,
    matrix_user: Annotated[str | None, typer.Option(help="The bot's id, as in @hand:example.org.")] = None,
    admin: Annotated[str | None, typer.Option(help="The first admin: a Slack member id, or a Matrix id.")] = None,
    users: Annotated[str | None, typer.Option(help="Who else may use the bot, separated by commas.")] = None,
    public_url: Annotated[str | None, typer.Option(help="The address in links that are sent to people.")] = None,
    no_input: Annotated[bool, typer.Option("--no-input", help="Ask nothing, as without a terminal.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the config if it exists.")] = False,
) -> None:
    """Ask a few questions, and write the config.

    Secrets, typed or from the environment, go to .env.
    """
    from bot.cli.init.config_writer import render_config
    from bot.cli.init.wizard import SetupWizard

    interactive = sys.stdin.isatty() and not no_input
    dotenv = config.parent / ".env"
    options = {
        "--model": model,
        "--base-url": base_url,
        "--admin": admin,
        "--users": users,
        "--public-url": public_url,
        "--matrix-homeserver": matrix_homeserver,
        "--matrix-user": matrix_user,
    }
    with exit_on_operator_error():
        if os.path.lexists(config) and not force:
            may_replace = interactive and typer.confirm(f"{config} exists. Replace it?")
            if not may_replace:
                raise StartError(f"{config} exists, and was left as it is. --force replaces it.")
        answers = SetupWizard(options, read_environment(config, os.environ), interactive).run(slack)
        _save(config, render_config(answers), answers.secrets)

    dotenv_note = f", and {dotenv}, which holds secrets and belongs in no repository" if answers.secrets else ""
    typer.secho(f"\nWrote {config}{dotenv_note}.", bold=True)
    if unset := [variable for variable, value in answers.secrets.items() if not value]:
        print(f"Still to fill in there: {', '.join(unset)}.")
    config_option = "" if config == DEFAULT_FILE else f" --config {shlex.quote(str(config))}"
    # After `make run` the command is in .venv, which is not on PATH.
    program = "threadhand" if shutil.which("threadhand") else shlex.quote(sys.argv[0])
    print(f"Next: `{program} doctor{config_option}` checks it all, and `{program} serve{config_option}` runs the bot.")


def _save(config: Path, config_text: str, secrets: Mapping[str, str]) -> None:
    # The secrets are written first, because a config that names a missing variable keeps the bot from starting.
    if secrets:
        dotenv = config.parent / ".env"
        with errors_naming(dotenv):
            byte_order_mark, text = read_if_exists(dotenv)
            present = parse_variables(text)
            added = {name: value for name, value in secrets.items() if value or name not in present}
            write(dotenv, byte_order_mark, append_variables(text, added), private=True)
    with errors_naming(config):
        write(config, b"", config_text, private=False)
