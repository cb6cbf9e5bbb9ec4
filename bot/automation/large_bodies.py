"""Parses large webhook bodies in a child process.

The JSON parser holds the interpreter's lock until it ends, so on a thread it would still stall the event loop. The
parsed body also takes several times its size, and a child process gives that memory back.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent import children
from bot.automation import payloads
from channels.webhook import senders

if TYPE_CHECKING:
    from bot.automation.routes import Ignored, Reading
    from bot.automation.settings import RouteSettings
    from storage.blobs import Blobs
    from storage.records import File

LARGE_BYTES = 500_000
"""A body over this size is stored as a file, and is never parsed in the bot's own process."""
PARSE_SECONDS = 60
_ROUTE_KEYS = {"verify", "filter", "prompt", "post", "workflows", "title", "session_key", "attach_payload"}


@dataclass(frozen=True)
class PreparedBody:
    """What a run needs of its delivery's body."""

    reading: "Reading"
    files: "tuple[File, ...]"
    input_checked: bool = False
    """Whether the workflow's schema was checked against the whole input, of which the reading has only the ends."""


async def check(path: Path, content_type: str) -> str | None:
    """The body's own id, if it has one. Raises `BadPayload`."""
    return (await _in_child("check", path=str(path), content_type=content_type)).get("id")


async def read(
    name: str,
    route: "RouteSettings",
    headers: Mapping[str, str],
    path: Path,
    input_schema: Mapping[str, Any] | None,
) -> "PreparedBody | Ignored":
    """`routes.read` for a body in the blob store. Raises `BadPayload`, `TemplateError` and `Misfit`."""
    from bot.automation import routes, schemas, templates
    from storage.records import File

    keys = route.model_dump(include=_ROUTE_KEYS)
    match await _in_child("read", name=name, keys=keys, headers=headers, path=str(path), input_schema=input_schema):
        case {"template_error": cause}:
            raise templates.TemplateError(cause)
        case {"misfit": cause}:
            raise schemas.Misfit(cause)
        case {"ignored": why}:
            return routes.Ignored(why)
        case found:
            files = tuple(File(**each) for each in found["files"])
            return PreparedBody(routes.Reading(**found["reading"]), files, found["input_checked"])


def attached(blobs: "Blobs", payload: str) -> "tuple[File, ...]":
    """Stores a payload as a file for the model. It waits for the disk."""
    from storage.records import File

    if not payload:
        return ()
    data, is_json = payload.encode(), payload.startswith(("{", "["))
    key = blobs.put(data)
    name, media_type = ("payload.json", "application/json") if is_json else ("payload.txt", "text/plain")
    return (File(name, media_type, len(data), key, transcript=key, chars=len(payload)),)


async def _in_child(task: str, **arguments: Any) -> dict[str, Any]:
    given = json.dumps(arguments).encode()
    try:
        return dict(json.loads(await children.run(__name__, "reading the body", PARSE_SECONDS, task, given=given)))
    except children.GaveUp as cause:
        raise payloads.BadPayload(str(cause)) from None


def work(given: bytes, task: str) -> bytes | str:
    """The child's side. It imports only what its task needs, since a sender waits for the check."""
    arguments = json.loads(given)
    try:
        return json.dumps(_check(**arguments) if task == "check" else _read(**arguments)).encode()
    except payloads.BadPayload as cause:
        return str(cause)
    except FileNotFoundError:
        return "the file with the body is missing from the data folder"


def _check(path: str, content_type: str) -> dict[str, Any]:
    return {"id": senders.id_in(payloads.parse(Path(path).read_bytes(), content_type))}


def _read(
    name: str, keys: dict[str, Any], headers: dict[str, str], path: str, input_schema: dict[str, Any] | None
) -> dict[str, Any]:
    from agent.tools.running import cap
    from bot.automation import routes, schemas, templates
    from bot.automation.settings import RouteSettings
    from storage.blobs import Blobs

    try:
        reading = routes.read(name, RouteSettings.model_construct(**keys), headers, Path(path).read_bytes())
        if isinstance(reading, routes.Ignored):
            return {"ignored": reading.why}
        if input_schema is not None:
            schemas.fitted(reading.text, input_schema)
    except templates.TemplateError as cause:
        return {"template_error": str(cause)}
    except schemas.Misfit as cause:
        return {"misfit": str(cause)}
    files = attached(Blobs(Path(path).parent), reading.payload)
    # A workflow's steps see no more than this of their input. The margin keeps them from cutting it a second time.
    text = (
        reading.text
        if len(reading.text) <= routes.MAX_TEXT_CHARS + 100
        else cap(reading.text, routes.MAX_TEXT_CHARS - 100)
    )
    return {
        "reading": asdict(replace(reading, text=text, payload="")),
        "files": [asdict(each) for each in files],
        "input_checked": input_schema is not None,
    }
