"""Takes requests from Slack, by socket or by HTTP, and has each one stored before it is acknowledged."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import structlog
from aiohttp import web
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from channels.contract import ChannelError, Event, Inbound, Inbox, RateLimited, Unreachable
from channels.slack.api import Api
from channels.slack.catching_up import CatchingUp
from channels.slack.events import Normaliser
from channels.slack.settings import SlackApp

log = structlog.get_logger()

PING_SECONDS = 5.0
"""A socket that misses four pings counts as dead."""
PATIENCE_SECONDS = 20
"""How long the SDK gets to connect by itself. It would try a stale socket URL for ever."""


class Receiver:
    def __init__(self, settings: SlackApp, api: Api, inbox: Inbox, on_event: Callable[[Event], None]) -> None:
        self.problem: str | None = "connecting"
        self._settings = settings
        self._api = api
        self._inbox = inbox
        self._on_event = on_event
        self._catching_up = CatchingUp(api, inbox, agent_pane=settings.agent_pane)

    @property
    def connected_at(self) -> float:
        return self._catching_up.connected_at

    def routes(self, path: str) -> list[web.RouteDef]:
        secret = self._settings.signing_secret
        return (
            [web.post(path, partial(self._serve_http, SignatureVerifier(secret.get_secret_value())))] if secret else []
        )

    async def _serve_http(self, verifier: SignatureVerifier, request: web.Request) -> web.Response:
        if not verifier.is_valid_request(body := await request.read(), request.headers):
            return web.json_response({"error": "invalid request"}, status=401)
        match _parsed(body):
            case {"type": "url_verification", "challenge": challenge}:
                return web.json_response({"challenge": challenge})
            case dict(payload):
                return web.Response(status=200 if await self._stored(payload) else 503)
        log.warning("skipped an unreadable request to the Slack route")
        raise web.HTTPBadRequest(headers={"x-slack-no-retry": "1"})

    async def _serve_socket(self, socket: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
        if await self._stored(request.payload):
            with suppress(ConnectionError):  # Slack sends it again, and the inbox knows it then.
                await socket.send_socket_mode_response({"envelope_id": request.envelope_id})

    async def _stored(self, body: dict[str, Any]) -> bool:
        try:
            await self._store(body)
        except Exception as error:
            log.warning("a Slack event can't be stored, so it is not acknowledged", cause=str(error))
            return False
        return True

    async def run(self) -> None:
        self.problem = "connecting"
        async with asyncio.TaskGroup() as group:
            group.create_task(self._catching_up.run())
            await self._stay_connected()

    async def _stay_connected(self) -> None:
        pause = 0.5
        while True:
            try:
                await self._api.identity()
                if self._settings.app_token:
                    await self._hold_socket(self._settings.app_token.get_secret_value())
                    pause = 0.5
                else:
                    self.problem = None
                    log.info("Slack is connected", mode="http")
                    self._catching_up.reconnected()
                    await asyncio.Future()
            except ChannelError as error:
                self.problem = str(error)
                log.warning("Slack is not connected", cause=self.problem)
                pause = error.seconds if isinstance(error, RateLimited) else min(pause * 2, 30)
                await asyncio.sleep(pause)

    async def _hold_socket(self, app_token: str) -> None:
        opened = await self._api.call("apps_connections_open", app_token=app_token)
        socket = SocketModeClient(
            app_token, logging.getLogger("slack_sdk"), self._api.client, ping_interval=PING_SECONDS
        )
        socket.socket_mode_request_listeners.append(self._serve_socket)
        socket.wss_uri, socket.proxy = opened["url"], self._api.client.proxy
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await socket.connect()  # type: ignore[no-untyped-call]
            log.info("Slack is connected", mode="socket")
            seconds_down, session = 0.0, None
            while seconds_down < PATIENCE_SECONDS:
                up = self._catching_up.connected = await socket.is_connected()
                if up and socket.current_session is not session:
                    session = socket.current_session
                    self._catching_up.reconnected()
                seconds_down = 0 if up else seconds_down + PING_SECONDS / 4
                self.problem = None if up else "reconnecting"
                await asyncio.sleep(PING_SECONDS / 4)
        except TimeoutError:
            raise Unreachable("the socket did not open") from None
        finally:
            self._catching_up.connected = False
            await socket.close()  # type: ignore[no-untyped-call]

    async def _store(self, body: dict[str, Any]) -> None:
        """If this raises, Slack gets no ack and sends the event again."""
        match body:
            case {"authorizations": [{"user_id": str(me), "is_bot": True}, *_]} if not self._api.known_identity:
                pass
            case _:
                me = (await self._api.identity()).user
        try:
            event = Normaliser(me, self._settings.agent_pane).request(body)
            if isinstance(event, Inbound):
                self._catching_up.heard(event)
        except (ValueError, RecursionError):
            log.warning("skipped a malformed Slack event", event_id=body.get("event_id"), type=body.get("type"))
            event = None
        if event:
            self._on_event(event)
            await self._inbox.accept([event])


def _parsed(body: bytes) -> object:
    """An event is JSON, a slash command a form, and a click JSON in a form. None for anything else."""
    with suppress(ValueError, RecursionError):
        if body.lstrip().startswith((b"{", b"[")):
            return json.loads(body)
        form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        return json.loads(form["payload"]) if "payload" in form else form
    return None
