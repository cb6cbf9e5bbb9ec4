"""Defines an API operation, and the context that it is called with.

An operation is a typed function. Its signature validates the request, gives the response's schema, and is the source of
the OpenAPI document.
"""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from aiohttp import web
from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from bot.web.auth import Authenticator, Principal
from bot.web.errors import read_body, validation_error
from bot.web.services import WebServices
from storage.engine.database import Database
from storage.reports.visible_sessions import AccessScope

API_PREFIX = "/api/v1"
_MIN_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 1.0

T = TypeVar("T")


@dataclass(frozen=True)
class ApiContext:
    """One authenticated API request, with the services to handle it."""

    auth: Authenticator
    principal: Principal
    request: web.Request
    path_parameters: Mapping[str, str]

    @property
    def services(self) -> WebServices:
        return self.auth.services

    @property
    def db(self) -> Database:
        return self.services.db

    async def full_scope(self) -> AccessScope:
        """Return what the sender may see of all sessions.

        `principal.scope` covers only the session or turn in the path.
        """
        return await self.services.scopes.resolve(self.principal.person)

    async def poll_ticks(self, account: str) -> AsyncGenerator[None, None]:
        """Yield each time an account's rows should be read again.

        That is after each wake-up, and also on a timer that slows down, because not every change sends a wake-up.
        """
        topics = (WakeupTopic.HANDLED, WakeupTopic.WORK, WakeupTopic.OUTBOX)
        with self.services.dispatcher.listen(account, *topics) as wakeup:
            pause = _MIN_POLL_SECONDS
            while True:
                yield
                await asyncio.sleep(_MIN_POLL_SECONDS)
                pause = _MIN_POLL_SECONDS if await wakeup.wait(pause) else min(2 * pause, _MAX_POLL_SECONDS)

    async def poll_until(
        self, account: str, read: Callable[[Connection], T], is_done: Callable[[T], object], seconds: float
    ) -> T:
        """Call `read` until its result satisfies `is_done` or the time is up, and return the last result."""
        deadline = time.monotonic() + seconds
        async with aclosing(self.poll_ticks(account)) as ticks:
            async for _ in ticks:
                found = await self.db.read(read)
                if is_done(found) or time.monotonic() >= deadline:
                    break
        return found


@dataclass(frozen=True)
class ApiOperation:
    """One route of the JSON API.

    `run` takes an `ApiContext`, the path's parameters by name, and optionally one pydantic model each as `query`,
    `headers` and `body`. Its name and docstring go into the OpenAPI document.
    """

    method: str
    path: str
    run: Callable[..., Awaitable[BaseModel | web.StreamResponse]]
    status: int = 200
    refusals: Mapping[int, str] = field(default_factory=dict)
    """Descriptions of its error statuses, besides those that any operation can return."""
    events: Mapping[str, type[BaseModel]] = field(default_factory=dict)
    """The schemas of its events by name, if it responds with an event stream."""

    @cached_property
    def models(self) -> dict[str, Any]:
        """The type annotations of `run`, by parameter name."""
        return get_type_hints(self.run)

    async def handle(self, ctx: ApiContext) -> web.StreamResponse:
        """Validate the request, call `run`, and return the HTTP response."""
        request = ctx.request
        arguments = {
            part: await self._validate_part(request, part)
            for part in ("query", "headers", "body")
            if part in self.models
        }
        result = await self.run(ctx, **ctx.path_parameters, **arguments)
        if isinstance(result, BaseModel):
            return web.json_response(text=as_json(result), status=self.status)
        return result

    async def _validate_part(self, request: web.Request, part: str) -> BaseModel:
        model: type[BaseModel] = self.models[part]
        try:
            if part == "body":
                return model.model_validate_json(await read_body(request) or b"{}", strict=True)
            if part == "query":
                return model.model_validate(dict(request.query))
            names = (declared.alias for declared in model.model_fields.values() if declared.alias)
            return model.model_validate({name: request.headers[name] for name in names if request.headers.get(name)})
        except ValidationError as failure:
            raise validation_error(failure, part) from None


def as_json(model: BaseModel) -> str:
    """Serialise a model with the json module, because pydantic's serialiser fails on a lone surrogate."""
    return json.dumps(model.model_dump())
