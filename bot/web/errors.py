"""JSON error responses. All have the same body: a `code`, a `message` and optional `details`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from aiohttp import web
from pydantic import ValidationError

from storage.engine.database import StorageError
from storage.schema.columns import new_id

log = structlog.get_logger()

RETRY_SECONDS = 30
"""The `Retry-After` of a 503 response."""


def json_error(
    kind: type[web.HTTPError], code: str, message: str, details: object = None, **options: Any
) -> web.HTTPError:
    """Return an aiohttp error of this kind with the standard JSON body. `options` go to its constructor."""
    body = json.dumps({"code": code, "message": message, "details": details})
    return kind(text=body, content_type="application/json", **options)


def unavailable_error(code: str, message: str) -> web.HTTPError:
    """Return a 503 error that tells the client when to try again."""
    return json_error(web.HTTPServiceUnavailable, code, message, headers={"Retry-After": str(RETRY_SECONDS)})


def storage_unavailable_error() -> web.HTTPError:
    return unavailable_error("storage", "The database is not available. Try again.")


@contextmanager
def as_json_errors() -> Iterator[None]:
    """Convert unexpected exceptions to JSON errors that reveal nothing internal. The traceback goes to the log."""
    try:
        yield
    except (web.HTTPException, ConnectionError):
        raise
    except StorageError:
        raise storage_unavailable_error() from None
    except Exception:
        log_id = new_id()
        log.exception("an API request failed", log_id=log_id)
        message = f"Something went wrong inside the bot. Tell an operator the log id {log_id}."
        raise json_error(web.HTTPInternalServerError, "internal", message) from None


async def read_body(request: web.Request) -> bytes:
    """Read a request's body. Raises a JSON error if it is too large or cannot be decoded."""
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        limit = request.client_max_size
        message = f"The limit is {limit:,} bytes."
        raise json_error(web.HTTPRequestEntityTooLarge, "too_large", message, max_size=limit) from None
    except web.RequestPayloadError:
        bad_request = json_error(web.HTTPBadRequest, "invalid", "body: it is cut short, or not in its Content-Encoding")
        bad_request.force_close()
        request.content.feed_eof()  # Otherwise aiohttp keeps reading, and logs a traceback.
        raise bad_request from None


def validation_error(failure: ValidationError, *location: str) -> web.HTTPError:
    """Return a 400 error that lists the invalid fields. `location` is put before the name of each field."""
    problems = [
        {"field": ".".join(map(str, (*location, *problem["loc"])))[:200] or "body", "message": problem["msg"]}
        for problem in failure.errors()[:20]
    ]
    return json_error(web.HTTPBadRequest, "invalid", "{field}: {message}".format(**problems[0]), problems)
