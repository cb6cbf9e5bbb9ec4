"""The routes that the web chat's script calls. They write through the inbox, and read from storage."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from agent.dispatch.base import WakeupTopic
from agent.sessions import post_secrets
from bot.web.auth import Authenticator, Principal
from bot.web.chat_transcript import WebChatItem, WebChatTranscript, read_transcript
from bot.web.errors import json_error, read_body, validation_error
from bot.web.sse import open_event_stream
from channels.base import Decision, ProgressLine, PromptChoice
from channels.formatting.maths.formulas import POST_KINDS_WITH_MATHS
from channels.formatting.maths.mathml import to_mathml
from channels.formatting.safe_html import to_html
from channels.web import WebChannel
from storage.engine.database import StorageError
from storage.queries import outbox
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
    choice: PromptChoice
    text: str = Field(default="", max_length=MAX_MESSAGE_CHARS)


Body = TypeVar("Body", bound=_RequestBody)


@dataclass(frozen=True)
class WebChatRoutes:
    """Serves the web chat's event stream, and takes its messages and decisions."""

    auth: Authenticator
    channel: WebChannel

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/chat/events", self._stream_events),
            web.post("/chat/messages", self._post_message),
            web.post("/chat/decisions", self._post_decision),
            web.get("/chat/files/{marker}", self._download_file),
        ]

    async def _require_browser(self, request: web.Request) -> Principal:
        """Refuse bearer tokens. A program could send `!console` here, and so keep access after its token is revoked."""
        principal = await self.auth.require(request)
        if not principal.is_browser:
            raise json_error(web.HTTPForbidden, "browsers_only", "The web chat is for browsers. Programs have /api/v1.")
        return principal

    async def _post_message(self, request: web.Request) -> web.Response:
        principal = await self._require_browser(request)
        body = await _parse_body(request, _MessageBody)
        await self.channel.submit_message(principal.person.id, body.id, body.text.strip())
        return web.Response(status=202)

    async def _post_decision(self, request: web.Request) -> web.Response:
        principal = await self._require_browser(request)
        body = await _parse_body(request, _DecisionBody)
        await self.channel.submit_decision(
            Decision(principal.place, "", body.id, principal.person.id, body.prompt_id, body.choice, body.text)
        )
        return web.Response(status=202)

    async def _download_file(self, request: web.Request) -> web.StreamResponse:
        principal = await self._require_browser(request)
        services = self.auth.services
        post = await services.db.read(outbox.get, request.match_info["marker"])
        if not (post and post.thread == Thread(self.channel.account, principal.place) and post.content.file):
            raise json_error(web.HTTPNotFound, "no_file", "There is no such file in your chat.")
        file = post.content.file
        # Never serve a file with its own media type: the model may have written an HTML page.
        disposition = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream", "Content-Disposition": disposition}
        return web.FileResponse(services.blobs.path(file.blob), headers=headers)

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        """Send an event whenever the conversation may have changed, until the login ends or the browser leaves."""
        principal = await self._require_browser(request)
        thread = Thread(self.channel.account, principal.place)
        response = await open_event_stream(request)
        sent: set[WebChatItem] = set()
        listening = self.auth.services.dispatcher.listen(thread.account, WakeupTopic.OUTBOX, WakeupTopic.HANDLED)
        with listening as wakeup, suppress(ConnectionError, StorageError):
            checked_at = time.monotonic()
            while True:
                if time.monotonic() > checked_at + _RECHECK_SECONDS:
                    if not await self.auth.authenticate(request):
                        break
                    checked_at = time.monotonic()
                current = await self.auth.services.db.read(read_transcript, thread)
                event = await self._event_for(current, sent)
                await response.write(f"retry: 500\ndata: {json.dumps(event)}\n\n".encode())
                sent = set(current.items)
                await wakeup.wait(_KEEPALIVE_SECONDS)
        return response

    async def _event_for(self, current: WebChatTranscript, sent: set[WebChatItem]) -> dict[str, object]:
        """Return an event with the keys of all items in order, and the content of the items that have changed."""
        return {
            "model": self.auth.services.agents.agents["default"].model.label,
            "session": current.session_id,
            "state": current.state,
            "order": [item.key for item in current.items],
            "changed": [render_item(await self._with_secrets(item)) for item in current.items if item not in sent],
        }

    async def _with_secrets(self, item: WebChatItem) -> WebChatItem:
        """Return the item with its secret link filled in.

        That is safe, since only a web chat's owner gets its items.
        """
        if not post_secrets.has_secret(item.kind, item.content.text):
            return item
        services = self.auth.services
        text = await services.db.write(
            post_secrets.reveal_secrets, services.config.keyring, item.key, item.content.text, time.time()
        )
        return replace(item, content=replace(item.content, text=text))


async def _parse_body(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate_json(await read_body(request))
    except ValidationError as failure:
        raise validation_error(failure) from None


def render_item(item: WebChatItem) -> dict[str, Any]:
    """Return an item as the JSON that chat.js shows. A person's own text stays plain, and the bot's becomes HTML."""
    content = item.content
    progress_lines = [str(ProgressLine(step.key, step.label, step.state)) for step in content.progress]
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
        rendered["html"] = to_html(content.text, to_mathml if item.kind in POST_KINDS_WITH_MATHS else None)
    if content.file:
        rendered["file"] = content.file.name
    return rendered
