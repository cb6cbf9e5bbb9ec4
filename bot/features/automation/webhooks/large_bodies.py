"""Parses and renders large webhook bodies in a child process.

The JSON parser holds the interpreter's lock until it ends, so on a thread it would still stall the event loop. The
parsed body also takes several times its size, and a child process gives that memory back.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.util import subprocesses
from bot.features.automation.webhooks import payloads
from channels.webhook import deliveries

if TYPE_CHECKING:
    from bot.features.automation.settings import WebhookSettings
    from bot.features.automation.webhooks.renderer import IgnoredDelivery, RenderedDelivery
    from storage.files.blobs import BlobStore
    from storage.records import StoredFile

LARGE_BYTES = 500_000
"""A body over this size is stored as a file, and is never parsed in the bot's own process."""
TIMEOUT_SECONDS = 60
_ROUTE_KEYS = {"verify", "filter", "prompt", "post", "workflows", "title", "session_key", "attach_payload"}
"""The settings of a route that rendering needs. Its secrets are not passed to the child."""


@dataclass(frozen=True)
class PreparedBody:
    """What a run needs of its delivery's body: the rendered texts, and the attached payload."""

    rendered: "RenderedDelivery"
    files: "tuple[StoredFile, ...]"
    input_checked: bool = False
    """Whether the child checked the whole input against the workflow's schema. `rendered` may hold only its ends."""


async def parse_id_in_child(path: Path, content_type: str) -> str | None:
    """Check that a stored body can be parsed, and return the id that it holds, if any. Raises `BadPayloadError`."""
    result = await _run_child("parse_id", path=str(path), content_type=content_type)
    return result.get("id")


async def render_in_child(
    name: str,
    route: "WebhookSettings",
    headers: Mapping[str, str],
    path: Path,
    input_schema: Mapping[str, Any] | None,
) -> "PreparedBody | IgnoredDelivery":
    """Do the work of `render_delivery` for a stored body.

    Raises `BadPayloadError`, `WebhookTemplateError` and `SchemaMismatchError`.
    """
    from bot.features.automation.webhooks import renderer, templates
    from bot.features.automation.workflows import schemas
    from storage.records import StoredFile

    route_keys = route.model_dump(include=_ROUTE_KEYS)
    result = await _run_child(
        "render", name=name, route_keys=route_keys, headers=headers, path=str(path), input_schema=input_schema
    )
    match result:
        case {"template_error": cause}:
            raise templates.WebhookTemplateError(cause)
        case {"schema_mismatch": cause}:
            raise schemas.SchemaMismatchError(cause)
        case {"ignored": reason}:
            return renderer.IgnoredDelivery(reason)
    files = tuple(StoredFile(**fields) for fields in result["files"])
    return PreparedBody(renderer.RenderedDelivery(**result["rendered"]), files, result["input_checked"])


def store_attachment(blobs: "BlobStore", payload: str) -> "tuple[StoredFile, ...]":
    """Store a payload as a file for the model to read, unless it is empty. This blocks on the disk."""
    from storage.records import StoredFile

    if not payload:
        return ()
    data = payload.encode()
    key = blobs.put(data)
    is_json = payload.startswith(("{", "["))
    name, media_type = ("payload.json", "application/json") if is_json else ("payload.txt", "text/plain")
    return (StoredFile(name=name, media_type=media_type, size=len(data), blob=key, transcript=key, chars=len(payload)),)


async def _run_child(task: str, **arguments: Any) -> dict[str, Any]:
    given = json.dumps(arguments).encode()
    try:
        output = await subprocesses.run_module(__name__, "reading the body", TIMEOUT_SECONDS, task, stdin=given)
    except subprocesses.SubprocessError as error:
        raise payloads.BadPayloadError(str(error)) from None
    return dict(json.loads(output))


def work(given: bytes, task: str) -> bytes | str:
    """Do a task inside the child process, and return its result as JSON bytes or the cause of its failure as text.

    Each task imports only what it needs, because the sender is waiting while the body is first parsed.
    """
    arguments = json.loads(given)
    try:
        result = _parse_id(**arguments) if task == "parse_id" else _render(**arguments)
        return json.dumps(result).encode()
    except payloads.BadPayloadError as error:
        return str(error)
    except FileNotFoundError:
        return "the file with the body is missing from the data folder"


def _parse_id(path: str, content_type: str) -> dict[str, Any]:
    return {"id": deliveries.id_in_body(payloads.parse(Path(path).read_bytes(), content_type))}


def _render(
    name: str, route_keys: dict[str, Any], headers: dict[str, str], path: str, input_schema: dict[str, Any] | None
) -> dict[str, Any]:
    from agent.tools.execution import truncate_middle
    from bot.features.automation.settings import WebhookSettings
    from bot.features.automation.webhooks import renderer, templates
    from bot.features.automation.workflows import schemas
    from storage.files.blobs import BlobStore

    try:
        rendered = renderer.render_delivery(
            name, WebhookSettings.model_construct(**route_keys), headers, Path(path).read_bytes()
        )
        if isinstance(rendered, renderer.IgnoredDelivery):
            return {"ignored": rendered.reason}
        if input_schema is not None:
            schemas.extract_valid_json(rendered.text, input_schema)
    except templates.WebhookTemplateError as error:
        return {"template_error": str(error)}
    except schemas.SchemaMismatchError as error:
        return {"schema_mismatch": str(error)}
    files = store_attachment(BlobStore(Path(path).parent), rendered.attachment)
    # A workflow's steps see no more than this of their input. The margin keeps them from cutting it a second time.
    text = rendered.text
    if len(text) > renderer.MAX_TEXT_CHARS + 100:
        text = truncate_middle(text, renderer.MAX_TEXT_CHARS - 100)
    return {
        "rendered": asdict(replace(rendered, text=text, attachment="")),
        "files": [asdict(file) for file in files],
        "input_checked": input_schema is not None,
    }
