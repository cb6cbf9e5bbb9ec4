"""Parses and renders large webhook bodies in a child process.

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
TIMEOUT_SECONDS = 60
_ROUTE_KEYS = {"verify", "filter", "prompt", "post", "workflows", "title", "session_key", "attach_payload"}
"""The settings of a route that rendering needs. Its secrets are not passed to the child."""


@dataclass(frozen=True)
class PreparedBody:
    """What a run needs of its delivery's body: the rendered texts, and the attached payload."""

    rendered: "Reading"
    files: "tuple[File, ...]"
    input_checked: bool = False
    """Whether the child checked the whole input against the workflow's schema. `rendered` may hold only its ends."""


async def parse_id_in_child(path: Path, content_type: str) -> str | None:
    """Check that a stored body can be parsed, and return the id that it holds, if any. Raises `BadPayloadError`."""
    result = await _run_child("parse_id", path=str(path), content_type=content_type)
    return result.get("id")


async def render_in_child(
    name: str,
    route: "RouteSettings",
    headers: Mapping[str, str],
    path: Path,
    input_schema: Mapping[str, Any] | None,
) -> "PreparedBody | Ignored":
    """Do the work of `render_delivery` for a stored body.

    Raises `BadPayloadError`, `WebhookTemplateError` and `SchemaMismatchError`.
    """
    from bot.automation import routes, schemas, templates
    from storage.records import File

    route_keys = route.model_dump(include=_ROUTE_KEYS)
    result = await _run_child(
        "render", name=name, route_keys=route_keys, headers=headers, path=str(path), input_schema=input_schema
    )
    match result:
        case {"template_error": cause}:
            raise templates.TemplateError(cause)
        case {"schema_mismatch": cause}:
            raise schemas.SchemaMismatchError(cause)
        case {"ignored": reason}:
            return routes.Ignored(reason)
    files = tuple(File(**fields) for fields in result["files"])
    return PreparedBody(routes.Reading(**result["rendered"]), files, result["input_checked"])


def store_attachment(blobs: "Blobs", payload: str) -> "tuple[File, ...]":
    """Store a payload as a file for the model to read, unless it is empty. This blocks on the disk."""
    from storage.records import File

    if not payload:
        return ()
    data = payload.encode()
    key = blobs.put(data)
    is_json = payload.startswith(("{", "["))
    name, media_type = ("payload.json", "application/json") if is_json else ("payload.txt", "text/plain")
    return (File(name=name, media_type=media_type, size=len(data), blob=key, transcript=key, chars=len(payload)),)


async def _run_child(task: str, **arguments: Any) -> dict[str, Any]:
    given = json.dumps(arguments).encode()
    try:
        output = await children.run(__name__, "reading the body", TIMEOUT_SECONDS, task, given=given)
    except children.GaveUp as error:
        raise payloads.BadPayload(str(error)) from None
    return dict(json.loads(output))


def work(given: bytes, task: str) -> bytes | str:
    """Do a task inside the child process, and return its result as JSON bytes or the cause of its failure as text.

    Each task imports only what it needs, because the sender is waiting while the body is first parsed.
    """
    arguments = json.loads(given)
    try:
        result = _parse_id(**arguments) if task == "parse_id" else _render(**arguments)
        return json.dumps(result).encode()
    except payloads.BadPayload as error:
        return str(error)
    except FileNotFoundError:
        return "the file with the body is missing from the data folder"


def _parse_id(path: str, content_type: str) -> dict[str, Any]:
    return {"id": senders.id_in(payloads.parse(Path(path).read_bytes(), content_type))}


def _render(
    name: str, route_keys: dict[str, Any], headers: dict[str, str], path: str, input_schema: dict[str, Any] | None
) -> dict[str, Any]:
    from agent.tools.running import cap
    from bot.automation import routes, schemas, templates
    from bot.automation.settings import RouteSettings
    from storage.blobs import Blobs

    try:
        rendered = routes.read(name, RouteSettings.model_construct(**route_keys), headers, Path(path).read_bytes())
        if isinstance(rendered, routes.Ignored):
            return {"ignored": rendered.reason}
        if input_schema is not None:
            schemas.extract_valid_json(rendered.text, input_schema)
    except templates.TemplateError as error:
        return {"template_error": str(error)}
    except schemas.SchemaMismatchError as error:
        return {"schema_mismatch": str(error)}
    files = store_attachment(Blobs(Path(path).parent), rendered.attachment)
    # A workflow's steps see no more than this of their input. The margin keeps them from cutting it a second time.
    text = rendered.text
    if len(text) > routes.MAX_TEXT_CHARS + 100:
        text = cap(text, routes.MAX_TEXT_CHARS - 100)
    return {
        "rendered": asdict(replace(rendered, text=text, attachment="")),
        "files": [asdict(file) for file in files],
        "input_checked": input_schema is not None,
    }
