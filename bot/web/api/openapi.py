"""Builds the OpenAPI document from the signatures and docstrings of the operations."""

import inspect
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bot.web.api.operations import API_PREFIX, ApiOperation
from bot.web.api.schemas import Error
from bot.web.auth import LOGIN_COOKIE

Json = dict[str, Any]
_ModelUse = tuple[type[BaseModel], Literal["validation", "serialization"]]
_Refs = dict[object, Json]
"""The `$ref` of each model's schema."""

_PATH_PARAMETER = re.compile(r"{(\w+)}")
_COMMON_ERRORS = {400: "The request is malformed.", 401: "There is no valid token or login.", 503: "Try again later."}
_PATH_ERRORS = {404: "There is no such thing that you may see."}
_WRITE_ERRORS = {413: "The body is over 1 MiB.", 415: "A login's request is not `application/json`."}


def build_document(operations: Sequence[ApiOperation]) -> Json:
    """Return the OpenAPI 3.1 document for these operations."""
    refs_by_use, schemas = models_json_schema(_model_uses(operations), ref_template="#/components/schemas/{model}")
    refs: _Refs = {model: ref for (model, _), ref in refs_by_use.items()}
    for schema in schemas["$defs"].values():
        if "enum" in schema:
            schema.pop("description", None)  # A stored enum's docstring is for the bot's developers.
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(API_PREFIX + operation.path, {})[operation.method.lower()] = _describe(operation, refs)
    security_schemes = {
        "token": {"type": "http", "scheme": "bearer"},
        "login": {"type": "apiKey", "in": "cookie", "name": LOGIN_COOKIE},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Threadhand", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": security_schemes},
        "security": [{name: []} for name in security_schemes],
    }


def _model_uses(operations: Sequence[ApiOperation]) -> list[_ModelUse]:
    """Return each model that needs a schema, with whether it is a request (validation) or a response."""
    uses: list[_ModelUse] = [(Error, "serialization")]
    for operation in operations:
        if "body" in operation.models:
            uses.append((operation.models["body"], "validation"))
        responses = operation.events.values() or [operation.models["return"]]
        uses += [(model, "serialization") for model in responses]
    return uses


def _describe(operation: ApiOperation, refs: _Refs) -> Json:
    summary, _, description = (inspect.getdoc(operation.run) or "").partition("\n\n")
    described = {
        "operationId": operation.run.__name__,
        "tags": [operation.path.split("/")[1]],
        "summary": summary,
        "description": description,
        "parameters": _parameters(operation),
        "responses": _responses(operation, refs),
    }
    if body := operation.models.get("body"):
        required = any(field.is_required() for field in body.model_fields.values())
        described["requestBody"] = {"required": required} | _json_content(refs[body])
    return described


def _parameters(operation: ApiOperation) -> list[Json]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PATH_PARAMETER.findall(operation.path)
    ]
    for part, location in (("query", "query"), ("headers", "header")):
        if part in operation.models:
            fields = operation.models[part].model_json_schema()["properties"]
            parameters += [{"name": name, "in": location, "schema": schema} for name, schema in fields.items()]
    return parameters


def _responses(operation: ApiOperation, refs: _Refs) -> Json:
    errors = dict(_COMMON_ERRORS)
    if _PATH_PARAMETER.search(operation.path):
        errors |= _PATH_ERRORS
    if operation.method != "GET":
        errors |= _WRITE_ERRORS
    errors.update(operation.refusals)

    responses = {status: {"description": text} | _json_content(refs[Error]) for status, text in errors.items()}
    if operation.events:
        any_event = {"oneOf": [_event_schema(name, refs[model]) for name, model in operation.events.items()]}
        stream = {"text/event-stream": {"schema": any_event}}
        responses[200] = {"description": "A stream. The schema is that of one event.", "content": stream}
        responses[204] = {"description": "You have had the last event."}
    else:
        responses[operation.status] = {"description": "Success."} | _json_content(refs[operation.models["return"]])
    return {str(status): responses[status] for status in sorted(responses)}


def _json_content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _event_schema(name: str, data: Json) -> Json:
    text = {"type": "string", "contentMediaType": "application/json", "contentSchema": data}
    fields = {"id": {"type": "string"}, "event": {"const": name}, "data": text}
    return {"type": "object", "properties": fields, "required": list(fields)}
