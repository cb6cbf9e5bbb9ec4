"""Receives Slack's requests, by socket or by HTTP, and stores each one before Bolt acknowledges it."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog
from aiohttp import ClientError, WSMessage, web
from slack_bolt import BoltResponse
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.middleware.async_middleware import AsyncMiddleware
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from channels.base import ChannelError, ChannelEvent, Inbound, Inbox, RateLimited, Unreachable
from channels.slack.api import SlackApi
from channels.slack.backfill import SlackBackfill
from channels.slack.events import SlackEventParser
from channels.slack.lookup import SlackLookup
from channels.slack.messages import SlackMessageReader
from channels.slack.settings import SlackAppSettings
from channels.slack.thread_cache import SlackThreadCache

log = structlog.get_logger()

PING_SECONDS = 5.0
"""A socket that misses four pings counts as dead."""
CONNECT_TIMEOUT_SECONDS = 20
"""How long the SDK gets to connect or reconnect by itself. It would retry a stale socket URL for ever."""
_PARSE_ERRORS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
"""What Bolt raises when it parses a body of the wrong shape. Sending that body again would not help."""


@dataclass(frozen=True)
class _StoreFirst(AsyncMiddleware):
    """The Bolt middleware that stores each request, and only then answers it.

    It runs before Bolt's authorization, which acknowledges a request when `auth.test` fails, and so would lose it.
    """

    store: Callable[[dict[str, Any]], Awaitable[None]]

    async def async_process(self, *, req: AsyncBoltRequest, resp: BoltResponse, next: object) -> BoltResponse:
        match req.body:
            case {"type": "url_verification", "challenge": challenge}:
                return BoltResponse(status=200, body={"challenge": challenge})
        try:
            await self.store(req.body)
        except Exception as error:
            log.warning("a Slack event can't be stored, so it is not acknowledged", cause=str(error))
            return BoltResponse(status=503)
        return BoltResponse(status=200)


def _shorten_connection_errors(record: logging.LogRecord) -> bool:
    """Filter the SDK's log. It adds a traceback to each failed attempt to connect, which in an outage is no bug."""
    if record.exc_info and isinstance(record.exc_info[1], ClientError | OSError | SlackApiError):
        record.exc_info = None
    return True


class _SocketHandler(AsyncSocketModeHandler):
    async def handle(self, client: SocketModeClient, req: SocketModeRequest) -> None:  # type: ignore[override]
        with suppress(ConnectionError):  # Slack sends the request again, and the inbox ignores the repeat.
            try:
                await super().handle(client, req)
            except _PARSE_ERRORS:
                log.warning("skipped an unreadable request from Slack's socket", type=req.type)
                await client.send_socket_mode_response({"envelope_id": req.envelope_id})


class SlackReceiver:
    """Keeps the connection to Slack, and puts its events into the inbox. It also runs the backfill."""

    def __init__(
        self,
        settings: SlackAppSettings,
        api: SlackApi,
        lookup: SlackLookup,
        inbox: Inbox,
        threads: SlackThreadCache,
        on_event: Callable[[ChannelEvent], None],
    ) -> None:
        self.problem: str | None = "connecting"
        self._settings = settings
        self._api = api
        self._lookup = lookup
        self._inbox = inbox
        self._refresh_announced = False
        self._on_event = on_event
        self._backfill = SlackBackfill(api, lookup, inbox, threads, agent_pane=settings.agent_pane)
        # Bolt warns about the tokens and OAuth settings in the environment, which no request gets far enough to use.
        logger = logging.getLogger("slack_bolt")
        logger.setLevel(logging.ERROR)
        self._bolt = AsyncApp(
            name=logger.name,  # Bolt sets the level of the logger with this name.
            logger=logger,
            client=api.client,
            signing_secret=settings.signing_secret.get_secret_value() if settings.signing_secret else "",
            request_verification_enabled=bool(settings.signing_secret),
            before_authorize=_StoreFirst(self._store),
        )

    @property
    def connected_at(self) -> float:
        return self._backfill.connected_at

    def routes(self, path: str) -> list[web.RouteDef]:
        return [web.post(path, self._serve_http)] if self._settings.signing_secret else []

    async def _serve_http(self, request: web.Request) -> web.Response:
        try:
            parsed = await to_bolt_request(request)
        except _PARSE_ERRORS:
            log.warning("skipped an unreadable request to the Slack route")
            raise web.HTTPBadRequest(headers={"x-slack-no-retry": "1"}) from None
        return await to_aiohttp_response(await self._bolt.async_dispatch(parsed))

    async def run(self) -> None:
        self.problem = "connecting"
        async with asyncio.TaskGroup() as group:
            group.create_task(self._backfill.run())
            group.create_task(self._api.keep_probing())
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
                    self._backfill.note_reconnect()
                    await asyncio.Future()
            except ChannelError as error:
                self.problem = str(error)
                log.warning("Slack is not connected", cause=self.problem)
                pause = error.seconds if isinstance(error, RateLimited) else min(pause * 2, 30)
                await asyncio.sleep(pause)

    async def _hold_socket(self, app_token: str) -> None:
        """Open a socket, and return once it has been down for `CONNECT_TIMEOUT_SECONDS`."""
        opened = await self._api.call("apps_connections_open", app_token=app_token)
        logger = logging.getLogger("slack_sdk")
        logger.addFilter(_shorten_connection_errors)
        socket = _SocketHandler(self._bolt, app_token, logger, ping_interval=PING_SECONDS).client
        socket.wss_uri = opened["url"]
        socket.proxy = self._api.proxy_for(opened["url"])
        socket.on_message_listeners.append(self._note_refresh)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                await socket.connect()  # type: ignore[no-untyped-call]
            log.info("Slack is connected", mode="socket")
            seconds_down = 0.0
            session = None
            while seconds_down < CONNECT_TIMEOUT_SECONDS:
                is_up = self._backfill.connected = await socket.is_connected()
                if is_up and socket.current_session is not session:
                    # Slack replaces each socket every few hours, and sends the events of that moment again.
                    is_routine = session and self._refresh_announced and seconds_down <= PING_SECONDS / 4
                    session = socket.current_session
                    self._refresh_announced = False
                    self._backfill.note_reconnect(after_gap=not is_routine)
                seconds_down = 0 if is_up else seconds_down + PING_SECONDS / 4
                self.problem = None if is_up else "reconnecting"
                await asyncio.sleep(PING_SECONDS / 4)
        except TimeoutError:
            raise Unreachable("the socket did not open") from None
        finally:
            self._backfill.connected = False
            await socket.close()  # type: ignore[no-untyped-call]

    async def _note_refresh(self, message: WSMessage) -> None:
        """Notice when Slack announces that it will replace the socket."""
        if isinstance(message.data, str) and len(message.data) < 1000:
            with suppress(ValueError):
                match json.loads(message.data):
                    case {"type": "disconnect", "reason": "refresh_requested" | "warning"}:
                        self._refresh_announced = True

    async def _store(self, body: dict[str, Any]) -> None:
        """Store a request's event. If this raises, Slack gets no acknowledgement and sends the event again."""
        try:
            await self._read_and_store(body)
        except Exception:
            self._backfill.note_gap()
            raise

    async def _read_and_store(self, body: dict[str, Any]) -> None:
        reader = SlackMessageReader(await self._bot_user_id(body), self._lookup, self._settings.agent_pane)
        try:
            event = await SlackEventParser(reader).parse(body)
            if isinstance(event, Inbound):
                self._backfill.note_delivered(event)
        except (ValueError, RecursionError):
            log.warning("skipped a malformed Slack event", event_id=body.get("event_id"), type=body.get("type"))
            event = None
        if event:
            self._on_event(event)
            await self._inbox.accept([event])

    async def _bot_user_id(self, body: dict[str, Any]) -> str:
        """Return the bot's user id. Until `auth.test` has answered, it is taken from the request if possible."""
        match body:
            case {"authorizations": [{"user_id": str(user_id), "is_bot": True}, *_]} if not self._api.known_identity:
                return user_id
        return (await self._api.identity()).user
