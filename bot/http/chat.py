"""The routes that the web chat's script calls. They write through the inbox, and read from storage."""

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
from bot.http.door import Door, Viewer
from bot.http.errors import body_of, error, invalid
from bot.http.streams import open_stream
from bot.http.transcript import Item, Transcript, transcript
from channels.contract import Choice, Decision, Progress
from channels.markup import to_html
from channels.maths.finding import KINDS
from channels.maths.mathml import as_mathml
from channels.web import WebChannel
from storage import outbox
from storage.database import StorageError
from storage.records import Thread

MAX_MESSAGE_CHARS = 100_000
_KEEPALIVE_SECONDS = 15
_RECHECK_SECONDS = 5
"""How often an open event stream checks that its login is still valid."""


class _RequestBody(BaseModel):
    id: str = Field(min_length=1, max_length=64)


class _MessageBody(_RequestBody):
    text: str = Field(pattern=r"\S", max_length=MAX_MESSAGE_CHARS)


class _DecisionBody(_RequestBody):
    prompt_id: str = Field(max_length=64)
    choice: Choice
    text: str = Field(default="", max_length=MAX_MESSAGE_CHARS)


Body = TypeVar("Body", bound=_RequestBody)


@dataclass(frozen=True)
class WebChat:
    """Serves the web chat's event stream, and takes its messages and decisions."""

    auth: Door
    channel: WebChannel

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/chat/events", self._stream_events),
            web.post("/chat/messages", self._post_message),
            web.post("/chat/decisions", self._post_decision),
            web.get("/chat/files/{marker}", self._download_file),
        ]

    async def _require_browser(self, request: web.Request) -> Viewer:
        """Refuse bearer tokens. A program could send `!console` here, and so keep access after its token is revoked."""
        viewer = await self.auth.require(request)
        if not viewer.is_browser:
            raise error(web.HTTPForbidden, "browsers_only", "The web chat is for browsers. Programs have /api/v1.")
        return viewer

    async def _post_message(self, request: web.Request) -> web.Response:
        viewer = await self._require_browser(request)
        body = await _parse_body(request, _MessageBody)
        await self.channel.say(viewer.person.id, body.id, body.text.strip())
        return web.Response(status=202)

    async def _post_decision(self, request: web.Request) -> web.Response:
        viewer = await self._require_browser(request)
        body = await _parse_body(request, _DecisionBody)
        await self.channel.decide(
            Decision(viewer.place, "", body.id, viewer.person.id, body.prompt_id, body.choice, body.text)
        )
        return web.Response(status=202)

    async def _download_file(self, request: web.Request) -> web.StreamResponse:
        viewer = await self._require_browser(request)
        services = self.auth.services
        post = await services.db.read(outbox.get, request.match_info["marker"])
        if not (post and post.thread == Thread(self.channel.account, viewer.place) and post.content.file):
            raise error(web.HTTPNotFound, "no_file", "There is no such file in your chat.")
        file = post.content.file
        # Never serve a file with its own media type: the model may have written an HTML page.
        disposition = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream", "Content-Disposition": disposition}
        return web.FileResponse(services.blobs.path(file.blob), headers=headers)

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        """Send an event whenever the conversation may have changed, until the login ends or the browser leaves."""
        viewer = await self._require_browser(request)
        thread = Thread(self.channel.account, viewer.place)
        response = await open_stream(request)
        sent: set[Item] = set()
        listening = self.auth.services.dispatcher.listen(thread.account, Topic.OUTBOX, Topic.HANDLED)
        with listening as wakeup, suppress(ConnectionError, StorageError):
            checked_at = time.monotonic()
            while True:
                if time.monotonic() > checked_at + _RECHECK_SECONDS:
                    if not await self.auth.authenticate(request):
                        break
                    checked_at = time.monotonic()
                current = await self.auth.services.db.read(transcript, thread)
                event = await self._event_for(current, sent)
                await response.write(f"retry: 500\ndata: {json.dumps(event)}\n\n".encode())
                sent = set(current.items)
                await wakeup.wait(_KEEPALIVE_SECONDS)
        return response

    async def _event_for(self, current: Transcript, sent: set[Item]) -> dict[str, object]:
        """Return an event with the keys of all items in order, and the content of the items that have changed."""
        return {
            "model": self.auth.services.agents.agents["default"].model.label,
            "session": current.session_id,
            "state": current.state,
            "order": [item.key for item in current.items],
            "changed": [_rendered(await self._with_secrets(item)) for item in current.items if item not in sent],
        }

    async def _with_secrets(self, item: Item) -> Item:
        """Return the item with its secret link filled in.

        That is safe, since only a web chat's owner gets its items.
        """
        if not post_secrets.has_secret(item.kind, item.content.text):
            return item
        services = self.auth.services
        text = await services.db.write(
            post_secrets.opened, services.config.keyring, item.key, item.content.text, time.time()
        )
        return replace(item, content=replace(item.content, text=text))


async def _parse_body(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate_json(await body_of(request))
    except ValidationError as failure:
        raise invalid(failure) from None


def _rendered(item: Item) -> dict[str, Any]:
    """Return an item as the JSON that chat.js shows. A person's own text stays plain, and the bot's becomes HTML."""
    content = item.content
    progress_lines = [str(Progress(step.key, step.label, step.state)) for step in content.progress]
    rendered = {
        "key": item.key,
        "kind": item.kind,
        "draft": item.draft,
        "footer": "\n".join([*progress_lines, content.footer]),
        "prompt_id": content.prompt_id,
        "grantable": content.grantable,
        "options": content.options,
    }
    if item.kind == "said":
        rendered["text"] = content.text
    else:
        rendered["html"] = to_html(content.text, as_mathml if item.kind in KINDS else None)
    if content.file:
        rendered["file"] = content.file.name
    return rendered
