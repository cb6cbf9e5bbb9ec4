"""The web chat's routes. They write through the inbox, and read storage."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from agent import post_secrets
from agent.dispatch.contract import Topic
from bot.app import App
from bot.http.door import Door, Viewer
from bot.http.errors import body_of, error, invalid
from bot.http.streams import open_stream
from bot.http.transcript import Item, transcript
from channels.contract import Choice, Decision, Progress
from channels.markup import to_html
from channels.maths.finding import KINDS
from channels.maths.mathml import as_mathml
from channels.web import WebChannel, place_of
from storage import outbox
from storage.database import StorageError
from storage.records import Thread

MAX_MESSAGE_CHARS = 100_000
_KEEPALIVE_SECONDS = 15
_RECHECK_SECONDS = 5
"""A stream ends this soon after its login has."""


class _Sent(BaseModel):
    id: str = Field(min_length=1, max_length=64)


class _Message(_Sent):
    text: str = Field(pattern=r"\S", max_length=MAX_MESSAGE_CHARS)


class _Decision(_Sent):
    prompt_id: str = Field(max_length=64)
    choice: Choice
    text: str = Field(default="", max_length=MAX_MESSAGE_CHARS)


Body = TypeVar("Body", bound=_Sent)


@dataclass(frozen=True)
class WebChat:
    app: App
    channel: WebChannel
    door: Door

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/chat/events", self.events),
            web.post("/chat/messages", self.say),
            web.post("/chat/decisions", self.decide),
            web.get("/chat/files/{marker}", self.file),
        ]

    async def _signed_in(self, request: web.Request) -> Viewer:
        """With a token, a program could send `!console` here, and so outlast its own revocation."""
        if not (viewer := await self.door.require(request)).csrf:
            raise error(web.HTTPForbidden, "browsers_only", "The web chat is for browsers. Programs have /api/v1.")
        return viewer

    async def say(self, request: web.Request) -> web.Response:
        person = (await self._signed_in(request)).person.id
        message = await _body(request, _Message)
        await self.channel.say(person, message.id, message.text.strip())
        return web.Response(status=202)

    async def decide(self, request: web.Request) -> web.Response:
        person = (await self._signed_in(request)).person.id
        sent = await _body(request, _Decision)
        await self.channel.decide(
            Decision(place_of(person), "", sent.id, person, sent.prompt_id, sent.choice, sent.text)
        )
        return web.Response(status=202)

    async def file(self, request: web.Request) -> web.StreamResponse:
        thread = Thread(self.channel.account, (await self._signed_in(request)).place)
        post = await self.app.db.read(outbox.get, request.match_info["marker"])
        if not (post and post.thread == thread and (file := post.content.file)):
            raise error(web.HTTPNotFound, "no_file", "There is no such file in your chat.")
        # Never as its own type: the model may have written a page.
        saved_as = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream", "Content-Disposition": saved_as}
        return web.FileResponse(self.app.blobs.path(file.blob), headers=headers)

    async def events(self, request: web.Request) -> web.StreamResponse:
        """Each event has the keys of all items in order, and the items that have changed."""
        thread = Thread(self.channel.account, (await self._signed_in(request)).place)
        response = await open_stream(request)
        sent: set[Item] = set()
        listening = self.app.dispatcher.listen(thread.account, Topic.OUTBOX, Topic.HANDLED)
        with listening as bell, suppress(ConnectionError, StorageError):
            checked_at = time.monotonic()
            while True:
                if time.monotonic() > checked_at + _RECHECK_SECONDS:
                    if not await self.door.viewer(request):
                        break
                    checked_at = time.monotonic()
                now = await self.app.db.read(transcript, thread)
                event = {
                    "model": self.app.services.model,
                    "session": now.session_id,
                    "state": now.state,
                    "order": [item.key for item in now.items],
                    "changed": [_rendered(await self._opened(item)) for item in now.items if item not in sent],
                }
                await response.write(f"retry: 500\ndata: {json.dumps(event)}\n\n".encode())
                sent = set(now.items)
                await bell.wait(_KEEPALIVE_SECONDS)
        return response

    async def _opened(self, item: Item) -> Item:
        """The item with its sealed link filled in. Only the owner of a web chat is sent its items."""
        if not post_secrets.has_secret(item.kind, item.content.text):
            return item
        keys = self.app.services.keyring
        text = await self.app.db.write(post_secrets.opened, keys, item.key, item.content.text, time.time())
        return replace(item, content=replace(item.content, text=text))


async def _body(request: web.Request, shape: type[Body]) -> Body:
    try:
        return shape.model_validate_json(await body_of(request))
    except ValidationError as failed:
        raise invalid(failed) from None


def _rendered(item: Item) -> dict[str, Any]:
    content = item.content
    maths = as_mathml if item.kind in KINDS else None
    body = {"text": content.text} if item.kind == "said" else {"html": to_html(content.text, maths)}
    prompt = {"prompt_id": content.prompt_id, "grantable": content.grantable, "options": content.options}
    body |= {"file": content.file.name} if content.file else {}
    footer = "\n".join(
        [*(str(Progress(each.key, each.label, each.state)) for each in content.progress), content.footer]
    )
    return {"key": item.key, "kind": item.kind, "draft": item.draft, "footer": footer} | body | prompt
