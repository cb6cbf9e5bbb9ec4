"""`threadhand hooks`: tries a payload on a route, and lists, shows and replays stored deliveries."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.dispatch.local import LocalDispatcher
from agent.util.durations import format_duration
from agent.util.formatting import one_line
from bot.config.base import Config, StartError
from bot.config.file_editor import errors_naming
from bot.feature_api.cli_support import (
    ConfigOption,
    exit_on_operator_error,
    format_utc,
    load_cli_config,
    run_with_database,
)
from bot.features.automation.settings import AutomationConfig, WebhookSettings
from bot.features.automation.webhooks.receiver import WebhookReceiver, load_delivery, read_body
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.queries import runs

if TYPE_CHECKING:
    from bot.features.automation.webhooks.renderer import RenderedDelivery

hooks = typer.Typer(name="hooks", no_args_is_help=True, help="Try webhook routes, and look after their deliveries.")

_DEFAULT_CONTENT_TYPE = "application/x-www-form-urlencoded"
"""The type that `curl -d` sends. JSON and plain text are recognised under it too."""

RunId = Annotated[int, typer.Argument(metavar="ID", help="As `hooks list` and the 202 give it.")]


@hooks.command()
def test(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The route.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The body, or - for standard input.")],
    header: Annotated[list[str] | None, typer.Option("--header", "-H", help='As in "X-GitHub-Event: push".')] = None,
    config: ConfigOption = None,
) -> None:
    """Show what a payload would do. Nothing is stored, posted or asked of a model."""
    headers = _parse_headers(header or [])
    headers.setdefault("content-type", "application/json" if file.suffix.lower() == ".json" else _DEFAULT_CONTENT_TYPE)
    with exit_on_operator_error():
        route = _require_route(load_cli_config(ctx, config), name)
        with errors_naming(file):
            raw = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    accepted, text = _dry_run(name, route, headers, raw)
    # A payload must not send control codes to the terminal.
    typer.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text), err=not accepted)
    raise typer.Exit(0 if accepted else 1)


def _parse_headers(lines: list[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        key, colon, value = line.partition(":")
        if not colon:
            raise typer.BadParameter('write it like "X-GitHub-Event: push".', param_hint="--header")
        headers[key.strip().lower()] = value.strip()
    return headers


def _dry_run(name: str, route: WebhookSettings, headers: dict[str, str], raw: bytes) -> tuple[bool, str]:
    """Return whether the route could handle the payload, and a description of what it would do."""
    from bot.features.automation.webhooks import payloads, renderer, templates

    if len(raw) > route.max_megabytes * 1_000_000:
        return False, f"It would get 413: it is over the route's limit of {route.max_megabytes:g} MB."
    try:
        rendered = renderer.render_delivery(name, route, headers, raw)
    except payloads.BadPayloadError as error:
        return False, f"It would get 400: {error}."
    except templates.WebhookTemplateError as error:
        return False, f"It would be kept, and the operators told that a template failed: {error}."
    if isinstance(rendered, renderer.IgnoredDelivery):
        return True, f"It would be kept and ignored, because {rendered.reason}."
    return True, _describe_run(route, rendered)


def _describe_run(route: WebhookSettings, rendered: "RenderedDelivery") -> str:
    destinations = [route.deliver_to] if route.deliver_to else []
    if route.wait:
        destinations.append(f"the caller, if it comes within {format_duration(route.wait)}")
    if route.callback_url:
        destinations.append(f"the callback at {route.callback_url.host}")
    facts = {
        "Runs": "no model" if route.post else ", then ".join(route.workflows) or "one turn",
        "Agent": "" if route.post else route.agent or "the place's",
        "Answer goes to": "; ".join(destinations) or "nowhere but `threadhand hooks list`",
        "Session key": rendered.session_key or "none, so a new thread",
        "Title": "" if route.post else rendered.title,
        "Attached": f"the payload, {len(rendered.attachment):,} characters" if rendered.attachment else "",
    }
    lines = [f"{f'{key}:':16}{value}" for key, value in facts.items() if value]
    if route.post:
        heading = "Post"
    elif route.workflows:
        heading = "Input"
    else:
        heading = "Prompt"
    return "\n".join([*lines, "", f"{heading}:", rendered.text])


@hooks.command(name="list")
def list_(
    ctx: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this route's.")] = None,
    most: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many.")] = 50,
    config: ConfigOption = None,
) -> None:
    """Print the latest deliveries, and what became of each."""
    run_with_database(ctx, config, partial(_list, name, most))


async def _list(name: str | None, limit: int, config: Config, db: Database) -> None:
    if name:
        _require_route(config, name)
    origins = [f"webhook:{route}" for route in ([name] if name else _routes_of(config))]
    for run in reversed(await db.read(runs.latest, origins, limit)):
        columns = [str(run.id), format_utc(run.created_at), run.name, run.state]
        if run.replay_of:
            columns.append(f"replay of {run.replay_of}")
        if run.callback_outcome:
            columns.append(f"callback: {run.callback_outcome}")
        print("  ".join([*columns, one_line(run.result, 160)]).rstrip())


@hooks.command()
def show(ctx: typer.Context, run_id: RunId, config: ConfigOption = None) -> None:
    """Write a kept delivery's body to standard output, and its headers to standard error."""
    run_with_database(ctx, config, partial(_show, run_id))


async def _show(run_id: int, config: Config, db: Database) -> None:
    with _lookup_errors_as_start_errors():
        delivery = await db.read(load_delivery, run_id)
        body = read_body(delivery, BlobStore(config.data_dir / "files"))
    for key, value in delivery.headers:
        print(one_line(f"{key}: {value}", 500), file=sys.stderr)
    sys.stdout.buffer.write(body)


@hooks.command()
def replay(ctx: typer.Context, run_id: RunId, config: ConfigOption = None) -> None:
    """Run a kept delivery again, with its route as it is now. A write that it made before needs an approval."""
    run_with_database(ctx, config, partial(_replay, run_id))


async def _replay(run_id: int, config: Config, db: Database) -> None:
    with _lookup_errors_as_start_errors():
        receiver = WebhookReceiver(LocalDispatcher(db, ()), _routes_of(config))
        new_id = await db.write(receiver.replay, run_id, time.time())
    print(f"It is queued as run {new_id}. A running server takes it up within seconds.")


def _routes_of(config: Config) -> dict[str, WebhookSettings]:
    assert isinstance(config.settings, AutomationConfig)
    return config.settings.webhooks


def _require_route(config: Config, name: str) -> WebhookSettings:
    known = _routes_of(config)
    if name not in known:
        raise StartError(f"there is no [webhooks.{name}] in the config; it has {', '.join(known) or 'no routes'}")
    return known[name]


@contextmanager
def _lookup_errors_as_start_errors() -> Iterator[None]:
    """Report a missing delivery as the operator's mistake, with the error's own explanation."""
    try:
        yield
    except LookupError as error:
        raise StartError(str(error)) from None
