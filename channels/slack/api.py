"""Calls Slack's Web API once, and sorts each failure into the contract's kinds."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from channels.base import ChannelError, RateLimited, Refused, UneditableError, Unreachable
from channels.slack.health import RETRY_SECONDS, SlackApiHealth
from channels.slack.rate_limits import SlackCallCounter
from channels.slack.settings import SlackAppSettings

TIMEOUT_SECONDS = 20
TEAMS_SECONDS = 600
# Slack's own faults, and a token that an operator can mend. A post waits for either.
_PASSING = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_UNEDITABLE = {"message_not_found", "cant_update_message", "edit_window_closed", "block_mismatch"}

Json = dict[str, Any]
ApiCall = Callable[..., Awaitable[Json]]


@dataclass(frozen=True)
class SlackBotIdentity:
    """The bot, as its workspace knows it."""

    user: str
    team: str
    enterprise: str | None
    bot: str | None
    url: str
    org_wide: bool = False
    """Whether the app is installed for a whole Enterprise Grid organisation. `team` is then no workspace."""

    def wrote(self, message: Json) -> bool:
        return message.get("user") == self.user or bool(self.bot and message.get("bot_id") == self.bot)


class SlackPage(list[Any]):
    """One page of a list method's items."""

    more = False
    """Whether another page follows."""


class _TokenRefused(Unreachable):
    def __init__(self, code: str) -> None:
        super().__init__(f"Slack answered {code}")
        self.code = code


class SlackApi:
    http: aiohttp.ClientSession

    def __init__(self, settings: SlackAppSettings) -> None:
        self.known_identity: SlackBotIdentity | None = None
        self.health = SlackApiHealth()
        self.usage = SlackCallCounter()
        self._teams: tuple[list[str], float] = ([], 0)
        # No retry handlers: the stock one sends a post again after a dropped connection.
        self.client = AsyncWebClient(
            token=settings.bot_token.get_secret_value(),
            base_url=str(settings.api_url),
            timeout=TIMEOUT_SECONDS,
            retry_handlers=[],
        )
        self._proxy = self.client.proxy
        self.client.proxy = self.proxy_for(str(settings.api_url))

    def proxy_for(self, address: str | URL) -> str | None:
        """The environment's proxy, unless NO_PROXY names this host. The SDK does not read NO_PROXY."""
        url = URL(address)
        return None if self._proxy and proxy_bypass(f"{url.host}:{url.port}") else self._proxy

    def open_session(self) -> aiohttp.ClientSession:
        """For the caller to close. Without it, each call makes a connection of its own."""
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        self.http = self.client.session = aiohttp.ClientSession(timeout=timeout)
        return self.http

    async def call(self, method: str, **arguments: Any) -> Json:
        """`method` is the SDK's name, such as `chat_update`. A `Refused` holds Slack's error code alone."""
        # The app token is another token than the bot's, and the receiver reports on it.
        health = SlackApiHealth() if "app_token" in arguments else self.health
        try:
            answer = await self._request(method, arguments)
        except _TokenRefused as error:
            health.record_refused_token(error.code)
            raise
        except Unreachable as error:
            health.record_failure(str(error))
            raise
        except ChannelError:
            health.record_answer()
            raise
        health.record_answer()
        return answer

    async def keep_probing(self) -> None:
        """Calls `auth.test` whenever no other call has shown how Slack is doing, so that `health` stays current."""
        while True:
            await asyncio.sleep(RETRY_SECONDS / 2)
            if self.known_identity and self.health.seconds_until_probe <= 0:
                with suppress(ChannelError):
                    await self.call("auth_test")

    async def _request(self, method: str, arguments: Json) -> Json:
        request = getattr(self.client, method)
        self.usage.count(method)
        try:
            return dict((await request(**arguments)).data)
        except SlackApiError as error:
            response = error.response
            data = getattr(response, "data", None)
            code = data.get("error") if isinstance(data, dict) else None
            status = getattr(response, "status_code", None) or response.status
            if status == 429 or code in ("ratelimited", "rate_limited"):
                wait = str(response.headers.get("Retry-After", ""))
                self.usage.pause(method, seconds := int(wait) if wait.isdecimal() else 5)
                raise RateLimited(seconds) from None
            if code in _BAD_TOKEN:
                raise _TokenRefused(code) from None
            if not code or status >= 500 or code in _PASSING:
                raise Unreachable(f"Slack answered {code or status}") from None
            raise (UneditableError if code in _UNEDITABLE else Refused)(code) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"no answer from Slack ({type(error).__name__})") from None
        except AttributeError:  # The SDK takes any 200 for a JSON object, also a gateway's plain text.
            raise Unreachable("the answer is not one of Slack's") from None

    def paginate(self, method: str, field: str, **arguments: Any) -> AsyncIterator[SlackPage]:
        return paginate(self.call, method, field, **arguments)

    async def list_all(self, method: str, field: str, call: ApiCall | None = None, **arguments: Any) -> list[Json]:
        """Every item of a list method. An org-wide install has to ask each of its workspaces by `team_id`."""
        found: list[Json] = []
        teams: Sequence[str | None] = await self.org_teams()
        for team in teams or [None]:
            async for page in paginate(call or self.call, method, field, team_id=team, **arguments):
                found += page
        return found

    async def org_teams(self) -> Sequence[str]:
        """The workspaces of an org-wide install. Empty for any other."""
        me = await self.identity()
        if me.org_wide and time.monotonic() > self._teams[1]:
            try:
                teams = [each["id"] async for page in self.paginate("auth_teams_list", "teams") for each in page]
            except Refused:
                teams = [me.team]
            self._teams = teams, time.monotonic() + TEAMS_SECONDS
        return self._teams[0]

    async def identity(self) -> SlackBotIdentity:
        if not self.known_identity:
            me = await self.call("auth_test")
            url = me.get("url") or "https://slack.com"
            self.known_identity = SlackBotIdentity(
                me["user_id"],
                me.get("team_id") or me["enterprise_id"],
                me.get("enterprise_id"),
                me.get("bot_id"),
                url,
                org_wide=bool(me.get("is_enterprise_install")),
            )
        return self.known_identity

    async def respond(self, response_url: str, *forms: Json) -> bool:
        """Answer a slash command privately, in the first of these forms that Slack takes. No token goes along.

        False if it takes none, or if the URL is used up.
        """
        for form in forms:
            body = form | {"response_type": "ephemeral"}
            try:
                async with self.http.post(response_url, json=body, proxy=self.proxy_for(response_url)) as response:
                    if response.status in (403, 404, 410, 429):
                        return False
                    if response.ok and not re.search(rb'"ok":\s*false', await response.read()):
                        return True
            except (aiohttp.ClientError, TimeoutError):
                return False
        return False


async def paginate(call: ApiCall, method: str, field: str, **arguments: Any) -> AsyncIterator[SlackPage]:
    cursor = None
    while True:
        answer = await call(method, cursor=cursor, **arguments)
        cursor = (answer.get("response_metadata") or {}).get("next_cursor")
        page = SlackPage(answer[field])
        page.more = bool(cursor)
        yield page
        if not cursor:
            return
