"""`threadhand hooks`."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agent.dispatch.local import LocalDispatcher
from agent.duration import spoken
from agent.wording import one_line
from bot.automation import receiving
from bot.automation.settings import RouteSettings
from bot.cli.launch import ConfigOption, launch_on_database, plain_faults
from bot.cli.listing import utc
from bot.config import Config, StartError, load
from bot.editing import about
from storage import runs
from storage.blobs import Blobs
from storage.database import Database

hooks = typer.Typer(name="hooks", no_args_is_help=True, help="Try webhook routes, and look after their deliveries.")

_FORM = "application/x-www-form-urlencoded"
"""As with `curl -d`, under which JSON and plain text are read too."""

RunId = Annotated[int, typer.Argument(metavar="ID", help="As `hooks list` and the 202 give it.")]


@hooks.command()
def test(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The route.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The body, or - for standard input.")],
    header: Annotated[list[str] | None, typer.Option("--header", "-H", help='As in "X-GitHub-Event: push".')] = None,
    config: ConfigOption = None,
) -> None:
    """Show what a payload would do. Nothing is stored, posted or asked of a model."""
    if any(":" not in each for each in header or ()):
        raise typer.BadParameter('write it like "X-GitHub-Event: push".', param_hint="--header")
    headers = {key.strip().lower(): value.strip() for key, _, value in (h.partition(":") for h in header or ())}
    headers.setdefault("content-type", "application/json" if file.suffix.lower() == ".json" else _FORM)
    with plain_faults():
        route = _route(load(config, os.environ), name)
        with about(file):
            raw = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    accepted, text = _trial(name, route, headers, raw)
    typer.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text), err=not accepted)
    raise typer.Exit(0 if accepted else 1)


def _trial(name: str, route: RouteSettings, headers: dict[str, str], raw: bytes) -> tuple[bool, str]:
    from bot.automation import payloads, routes, templates

    if len(raw) > route.max_megabytes * 1_000_000:
        return False, f"It would get 413: it is over the route's limit of {route.max_megabytes:g} MB."
    try:
        reading = routes.read(name, route, headers, raw)
    except payloads.BadPayload as error:
        return False, f"It would get 400: {error}."
    except templates.TemplateError as error:
        return False, f"It would be kept, and the operators told that a template failed: {error}."
    if isinstance(reading, routes.Ignored):
        return True, f"It would be kept and ignored, because {reading.why}."
    destinations = [route.deliver_to] if route.deliver_to else []
    destinations += [f"the caller, if it comes within {spoken(route.wait)}"] if route.wait else []
    destinations += [f"the callback at {route.callback_url.host}"] if route.callback_url else []
    facts = {
        "Runs": "no model" if route.post else ", then ".join(route.workflows) or "one turn",
        "Agent": "" if route.post else route.agent or "the place's",
        "Answer goes to": "; ".join(destinations) or "nowhere but `threadhand hooks list`",
        "Session key": reading.key or "none, so a new thread",
        "Title": "" if route.post else reading.title,
        "Attached": f"the payload, {len(reading.payload):,} characters" if reading.payload else "",
    }
    lines = [f"{f'{key}:':16}{value}" for key, value in facts.items() if value]
    lead = "Post" if route.post else "Input" if route.workflows else "Prompt"
    return True, "\n".join([*lines, "", f"{lead}:", reading.text])


@hooks.command(name="list")
def list_(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this route's.")] = None,
    most: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many.")] = 50,
    config: ConfigOption = None,
) -> None:
    """Print the latest deliveries, and what became of each."""
    launch_on_database(config, partial(_list, name, most))


async def _list(name: str | None, most: int, config: Config, db: Database) -> None:
    names = [name] if name and _route(config, name) else config.settings.webhooks
    for run in reversed(await db.read(runs.latest, [f"webhook:{each}" for each in names], most)):
        notes = [f"replay of {run.replay_of}"] * bool(run.replay_of)
        notes += [f"callback: {run.callback_outcome}"] * bool(run.callback_outcome)
        at = utc(run.created_at)
        print("  ".join([str(run.id), at, run.name, run.state, *notes, one_line(run.result, 160)]).rstrip())


@hooks.command()
def show(run_id: RunId, config: ConfigOption = None) -> None:
    """Write a kept delivery's body to standard output, and its headers to standard error."""
    launch_on_database(config, partial(_show, run_id))


async def _show(run_id: int, config: Config, db: Database) -> None:
    with _kept():
        delivery = await db.read(receiving.kept, run_id)
        body = receiving.body_of(delivery, Blobs(config.data_dir / "files"))
    for key, value in delivery.headers:
        print(one_line(f"{key}: {value}", 500), file=sys.stderr)
    sys.stdout.buffer.write(body)


@hooks.command()
def replay(run_id: RunId, config: ConfigOption = None) -> None:
    """Run a kept delivery again, with its route as it is now. A write that it made before needs an approval."""
    launch_on_database(config, partial(_replay, run_id))


async def _replay(run_id: int, config: Config, db: Database) -> None:
    with _kept():
        receiver = receiving.Receiver(LocalDispatcher(db, ()), config.settings.webhooks)
        new_id = await db.write(receiver.replay, run_id, time.time())
    print(f"It is queued as run {new_id}. A running server takes it up within seconds.")


def _route(config: Config, name: str) -> RouteSettings:
    if name not in (known := config.settings.webhooks):
        raise StartError(f"there is no [webhooks.{name}] in the config; it has {', '.join(known) or 'no routes'}")
    return known[name]


@contextmanager
def _kept() -> Iterator[None]:
    """A delivery that is not kept is the operator's slip, and its error says why."""
    try:
        yield
    except LookupError as error:
        raise StartError(str(error)) from None
