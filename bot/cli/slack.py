"""`threadhand slack manifest`: prints the manifest from which the Slack app is created."""

import json
import re
from typing import Annotated

import typer

from channels.slack.manifest import build_manifest, creation_link, events_route

slack = typer.Typer(name="slack", no_args_is_help=True, help="Set up the Slack app.")


@slack.command()
def manifest(
    url: Annotated[str | None, typer.Option(help="The bot's public https:// address, for events by HTTP.")] = None,
    account: Annotated[str | None, typer.Option(help="With --url: the NAME of a further workspace.")] = None,
    agent_pane: Annotated[bool, typer.Option("--agent-pane", help="Declare the app an agent.")] = False,
    name: Annotated[str, typer.Option(help="The app's name.")] = "Threadhand",
    command: Annotated[str, typer.Option(help="The slash command. The bot gets the same name.")] = "/hand",
    link: Annotated[bool, typer.Option("--link", help="Print a link that creates the app from it.")] = False,
) -> None:
    """Print the app's manifest. It needs no config."""
    if url and not re.fullmatch(r"https://[^\s?#]+", url):
        raise typer.BadParameter("Slack only sends events to an https:// address.", param_hint="--url")
    if not re.fullmatch(r"/[a-z0-9_-]{1,31}", command):
        raise typer.BadParameter("write a / and up to 31 small letters, digits, - or _.", param_hint="--command")
    if not 0 < len(name) <= 35:
        raise typer.BadParameter("Slack allows up to 35 characters.", param_hint="--name")
    request_url = url and url.rstrip("/") + events_route(f"slack.{account}" if account else "slack")
    document = build_manifest(name, command, request_url, agent_pane=agent_pane)
    print(creation_link(document) if link else json.dumps(document, indent=2))
