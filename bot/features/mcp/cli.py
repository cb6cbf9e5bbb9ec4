"""The `threadhand mcp import` command."""

from pathlib import Path
from typing import Annotated

import typer

from bot.config.file_editor import errors_naming, read
from bot.config.loader import DEFAULT_FILE
from bot.feature_api.cli_support import ConfigOption, exit_on_operator_error
from bot.features.mcp.importer.config_change import prepare_change
from bot.features.mcp.importer.json_reader import parse_servers

mcp = typer.Typer(name="mcp", no_args_is_help=True, help="Set up MCP servers.")


@mcp.command("import")
def import_servers(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .mcp.json, or VS Code's mcp.json.")],
    config: ConfigOption = None,
) -> None:
    """Add the servers of a .mcp.json to the config. Their secrets go to the .env beside it."""
    config = config or DEFAULT_FILE
    folder = file.parent.resolve()
    # An editor keeps the file in its own folder inside the workspace, and paths start from the workspace.
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    with exit_on_operator_error():
        with errors_naming(file):
            servers = parse_servers(read(file)[1])
        change = prepare_change(servers, config, workspace)
        if change.plan.tables:
            change.write()

    planned = change.plan
    dotenv = change.dotenv
    for note in planned.notes:
        print(note)
    if planned.secrets:
        print(f"Put secrets in {dotenv}, which belongs in no repository: {', '.join(planned.secrets)}.")
    if unset := planned.unset_variables(change.known_variables):
        print(f"Still unset: {', '.join(unset)}. Export each, or put it in {dotenv}, or the bot will not start.")
    if planned.tables:
        print(f"Wrote {config}. A running bot takes it at SIGHUP or a restart.")
    else:
        print("Nothing was changed.")
