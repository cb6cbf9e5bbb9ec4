"""An operation is a typed function. Its signature checks the request, shapes the answer and writes the document."""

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

from agent.dispatch.contract import Topic
from bot.app import App
from bot.http.door import Door, Viewer
from bot.http.errors import body_of, invalid
from storage.browsing import Sight

PREFIX = "/api/v1"
_QUICKEST, _SLOWEST = 0.02, 1.0

T = TypeVar("T")


@dataclass(frozen=True)
class Caller:
    door: Door
    viewer: Viewer
    request: web.Request
    in_path: Mapping[str, str]

    @property
    def app(self) -> App:
        return self.door.app

    async def sight_of_all(self) -> Sight:
        """What the caller may see of all sessions. `viewer.sight` covers only the session or turn in the path."""
        return await self.app.wiring.sights.of(self.viewer.person)

    async def looks(self, account: str) -> AsyncGenerator[None, None]:
        """Yields whenever an account's rows are worth reading. Not every change rings, so it also does so unasked."""
        with self.app.dispatcher.listen(account, Topic.HANDLED, Topic.WORK, Topic.OUTBOX) as bell:
            pause = _QUICKEST
            while True:
                yield
                await asyncio.sleep(_QUICKEST)
                pause = _QUICKEST if await bell.wait(pause) else min(2 * pause, _SLOWEST)

    async def watch(
        self, account: str, read: Callable[[Connection], T], enough: Callable[[T], object], seconds: float
    ) -> T:
        """Gives what `read` finds, once that is enough or the time is up."""
        deadline = time.monotonic() + seconds
        async with aclosing(self.looks(account)) as looks:
            async for _ in looks:
                found = await self.app.db.read(read)
                if enough(found) or time.monotonic() >= deadline:
                    break
        return found


@dataclass(frozen=True)
class Operation:
    """`run` takes a `Caller`, the path's parts by name, and perhaps a model each as `query`, `headers` and `body`."""

    method: str
    path: str
    run: Callable[..., Awaitable[BaseModel | web.StreamResponse]]
    status: int = 200
    refusals: Mapping[int, str] = field(default_factory=dict)
    """Besides those that any operation can give."""
    events: Mapping[str, type[BaseModel]] = field(default_factory=dict)
    """By their names, if it answers with a stream."""

    @cached_property
    def shapes(self) -> dict[str, Any]:
        return get_type_hints(self.run)

    async def answer(self, caller: Caller) -> web.StreamResponse:
        request = caller.request
        given = {
            part: await self._checked(request, part) for part in ("query", "headers", "body") if part in self.shapes
        }
        answer = await self.run(caller, **caller.in_path, **given)
        if isinstance(answer, BaseModel):
            return web.json_response(text=as_json(answer), status=self.status)
        return answer

    async def _checked(self, request: web.Request, part: str) -> BaseModel:
        shape: type[BaseModel] = self.shapes[part]
        try:
            if part == "body":
                return shape.model_validate_json(await body_of(request) or b"{}", strict=True)
            if part == "query":
                return shape.model_validate(dict(request.query))
            names = (each.alias for each in shape.model_fields.values() if each.alias)
            return shape.model_validate({name: request.headers[name] for name in names if request.headers.get(name)})
        except ValidationError as failed:
            raise invalid(failed, part) from None


def as_json(shaped: BaseModel) -> str:
    """Not by pydantic, which fails on a lone surrogate."""
    return json.dumps(shaped.model_dump())
