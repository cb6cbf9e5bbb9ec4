"""A client for Slack's Web API. It never retries, and turns each failure into a `ChannelError`."""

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
# Slack's own failures, and a bad token that an operator can replace. A post waits for either to be resolved.
_TEMPORARY_ERRORS = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_TOKEN_ERRORS = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_UNEDITABLE_ERRORS = {"message_not_found", "cant_update_message", "edit_window_closed", "block_mismatch"}

Json = dict[str, Any]
ApiCall = Callable[..., Awaitable[Json]]
"""A function like `SlackApi.call`, possibly with rate limiting around it."""


@dataclass(frozen=True, kw_only=True)
class SlackBotIdentity:
    """The bot's ids in its workspace, from `auth.test`."""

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


class _TokenRefusedError(Unreachable):
    def __init__(self, code: str) -> None:
        super().__init__(f"Slack answered {code}")
        self.code = code


class SlackApi:
    """Calls the Web API for one app. It records each call's outcome in `health`, and counts the call in `usage`."""

    http: aiohttp.ClientSession

    def __init__(self, settings: SlackAppSettings) -> None:
        self.known_identity: SlackBotIdentity | None = None
        self.health = SlackApiHealth()
        self.usage = SlackCallCounter()
        self._teams: tuple[list[str], float] = ([], 0)
        # No retry handlers: the SDK's default handler sends a post again after a dropped connection.
        self.client = AsyncWebClient(
            token=settings.bot_token.get_secret_value(),
            base_url=str(settings.api_url),
            timeout=TIMEOUT_SECONDS,
            retry_handlers=[],
        )
        self._proxy = self.client.proxy
        self.client.proxy = self.proxy_for(str(settings.api_url))

    def proxy_for(self, address: str | URL) -> str | None:
        """Return the environment's proxy, unless NO_PROXY names this host. The SDK does not read NO_PROXY."""
        url = URL(address)
        return None if self._proxy and proxy_bypass(f"{url.host}:{url.port}") else self._proxy

    def open_session(self) -> aiohttp.ClientSession:
        """Create the shared HTTP session, which the caller must close. Without it, each call opens a connection."""
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        self.http = self.client.session = aiohttp.ClientSession(timeout=timeout)
        return self.http

    async def call(self, method: str, **arguments: Any) -> Json:
        """Call a method by the SDK's name for it, such as `chat_update`.

        The message of a `Refused` is Slack's error code.
        """
        # A call with the app token says nothing about the bot token, and the receiver reports its failures.
        health = SlackApiHealth() if "app_token" in arguments else self.health
        try:
            answer = await self._request(method, arguments)
        except _TokenRefusedError as error:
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
        """Call `auth.test` whenever no other call has shown how Slack is doing, so that `health` stays current."""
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
            failure = _to_channel_error(error.response)
            if isinstance(failure, RateLimited):
                self.usage.pause(method, failure.seconds)
            raise failure from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"no answer from Slack ({type(error).__name__})") from None
        except AttributeError:  # The SDK treats any 200 as a JSON object, even a gateway's plain text.
            raise Unreachable("the answer is not one of Slack's") from None

    def paginate(self, method: str, field: str, **arguments: Any) -> AsyncIterator[SlackPage]:
        return paginate(self.call, method, field, **arguments)

    async def list_all(self, method: str, field: str, call: ApiCall | None = None, **arguments: Any) -> list[Json]:
        """Return every item of a list method. An org-wide install has to ask each of its workspaces by `team_id`."""
        found: list[Json] = []
        teams: Sequence[str | None] = await self.org_teams()
        for team in teams or [None]:
            async for page in paginate(call or self.call, method, field, team_id=team, **arguments):
                found += page
        return found

    async def org_teams(self) -> Sequence[str]:
        """Return the workspaces of an org-wide install. The list is empty for any other install."""
        me = await self.identity()
        if me.org_wide and time.monotonic() > self._teams[1]:
            try:
                teams = [team["id"] async for page in self.paginate("auth_teams_list", "teams") for team in page]
            except Refused:
                teams = [me.team]
            self._teams = teams, time.monotonic() + TEAMS_SECONDS
        return self._teams[0]

    async def identity(self) -> SlackBotIdentity:
        """Return who the bot is. Slack is asked only once."""
        if not self.known_identity:
            answer = await self.call("auth_test")
            self.known_identity = SlackBotIdentity(
                user=answer["user_id"],
                team=answer.get("team_id") or answer["enterprise_id"],
                enterprise=answer.get("enterprise_id"),
                bot=answer.get("bot_id"),
                url=answer.get("url") or "https://slack.com",
                org_wide=bool(answer.get("is_enterprise_install")),
            )
        return self.known_identity

    async def respond(self, response_url: str, *forms: Json) -> bool:
        """Answer a slash command privately, in the first of these forms that Slack accepts. No token is sent.

        Return False if Slack accepts none of them, or if the URL is used up.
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
    """Yield the pages of a list method. `field` is the key under which Slack's answer holds the items."""
    cursor = None
    while True:
        answer = await call(method, cursor=cursor, **arguments)
        cursor = (answer.get("response_metadata") or {}).get("next_cursor")
        page = SlackPage(answer[field])
        page.more = bool(cursor)
        yield page
        if not cursor:
            return


def _to_channel_error(response: Any) -> ChannelError:
    """Classify a failed response. The SDK passes either its own response object or aiohttp's."""
    data = getattr(response, "data", None)
    code = data.get("error") if isinstance(data, dict) else None
    status = getattr(response, "status_code", None) or response.status
    if status == 429 or code in ("ratelimited", "rate_limited"):
        retry_after = str(response.headers.get("Retry-After", ""))
        return RateLimited(int(retry_after) if retry_after.isdecimal() else 5)
    if code in _TOKEN_ERRORS:
        return _TokenRefusedError(code)
    if not code or status >= 500 or code in _TEMPORARY_ERRORS:
        return Unreachable(f"Slack answered {code or status}")
    return UneditableError(code) if code in _UNEDITABLE_ERRORS else Refused(code)
