"""Checks each Slack app's tokens and scopes, the user groups, and that the bot is in the places that it delivers to."""

from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack

from agent.permissions.directory import UserDirectory
from bot.cli.doctor.config_warnings import configured_destinations
from bot.config.settings import Settings
from bot.runtime.findings import Check, DoctorFinding, fault, ok, warning
from channels.base import ChannelError, RateLimited, Refused
from channels.slack.api import SlackApi
from channels.slack.conversations import joined_of_type
from channels.slack.lookup import SlackLookup
from channels.slack.manifest import SCOPES
from channels.slack.settings import SlackAppSettings

_ADD_SCOPES = "Add that under OAuth & Permissions, and reinstall the app."


async def check_slack(settings: Settings, apps: Mapping[str, SlackAppSettings]) -> Check:
    async with AsyncExitStack() as stack:
        working_apis = []
        for account, app in apps.items():
            key = account.replace(".", ".accounts.")
            api = SlackApi(app)
            await stack.enter_async_context(api.open_session())
            try:
                me = await api.identity()
            except ChannelError as error:
                yield _explain_failure(f"{key}.bot_token", error, "Copy the xoxb- token from OAuth & Permissions.")
                continue
            if not me.bot:
                yield fault(f"{key}.bot_token is a person's token", "Copy the xoxb- token from OAuth & Permissions.")
                continue
            working_apis.append(api)
            yield ok(f"{key}.bot_token is that of {me.user} in {me.url}")
            yield await _check_scopes(api, key, app, groups=bool(settings.groups))
            if app.app_token:
                yield await _check_app_token(api, f"{key}.app_token", app.app_token.get_secret_value())
        if len(working_apis) < len(apps):
            return
        if settings.groups:
            yield await _check_user_groups(working_apis, settings.groups)
        slack_destinations = {
            key: place for key, place in configured_destinations(settings).items() if place.startswith("slack:")
        }
        if slack_destinations:
            async for finding in _check_destinations(
                working_apis, slack_destinations, UserDirectory(settings.access, {}, {})
            ):
                yield finding


def _explain_failure(key: str, error: ChannelError, fix: str) -> DoctorFinding:
    if isinstance(error, RateLimited):
        return warning(f"{key} could not be checked: {error}", "Try again later.")
    unanswered = str(error).startswith("no answer")
    return fault(f"{key}: {error}", "Check the network, and api_url." if unanswered else fix)


async def _check_scopes(api: SlackApi, key: str, app: SlackAppSettings, *, groups: bool) -> DoctorFinding:
    headers = {name.lower(): value for name, value in (await api.client.auth_test()).headers.items()}
    if "x-oauth-scopes" not in headers:
        return warning(f"{key}: the answer does not list the scopes, so they could not be checked")
    granted = headers["x-oauth-scopes"].replace(",", " ").split()
    needed = [*SCOPES, "assistant:write"] if app.agent_pane else SCOPES
    missing = [scope for scope in needed if scope not in granted]
    if not missing:
        return ok(f"{key} has every scope")
    level = warning if missing == ["usergroups:read"] and not groups else fault
    return level(f"{key} lacks the scope {', '.join(missing)}", _ADD_SCOPES)


async def _check_app_token(api: SlackApi, key: str, token: str) -> DoctorFinding:
    """Ask for a socket's address without connecting, since a second socket would take the running bot's events."""
    try:
        await api.call("apps_connections_open", app_token=token)
    except ChannelError as error:
        return _explain_failure(key, error, "Under Basic Information, make an app-level token with connections:write.")
    return ok(f"{key} may open a socket")


async def _check_user_groups(apis: list[SlackApi], named: Collection[str]) -> DoctorFinding:
    try:
        with_members = {name for api in apis for name, members in (await SlackLookup(api).groups()).items() if members}
    except (Refused, RateLimited) as error:
        return warning(f"the user groups can't be read ({error}), so none was checked")
    if empty := ", ".join(sorted(set(named) - with_members)):
        return warning(f"these user groups are empty or do not exist: {empty}", "Mend the handle, or add people to it.")
    return ok("each user group that the config names has members")


async def _check_destinations(
    apis: list[SlackApi], slack_destinations: Mapping[str, str], directory: UserDirectory
) -> Check:
    try:
        joined = [names for api in apis for names in await _joined_channels(api)]
    except (Refused, RateLimited) as error:
        yield warning(f"the bot's channels can't be listed ({error}), so no deliver_to was checked")
        return
    for key, place in slack_destinations.items():
        if place.startswith(("slack:U", "slack:W", "slack:D")):
            known = any([await _user_or_dm_exists(api, place.removeprefix("slack:")) for api in apis])
            yield ok(f"{key}: {place} is known") if known else fault(f"{key}: Slack knows no {place}", "Mend the id.")
        elif not (names := next((names for names in joined if place in names), None)):
            yield fault(f"{key}: the bot is not in {place}", "Invite it there with /invite, or mend the name.")
        elif not directory.allows_place(names):
            yield fault(f"{key}: {place} is not in access.places", "Add it there.")
        else:
            yield ok(f"{key}: the bot is in {place}")


async def _joined_channels(api: SlackApi) -> list[tuple[str, str]]:
    """Return both names of each channel that the bot is in: by id and by title."""
    types = "public_channel,private_channel,mpim"
    return [(f"slack:{place}", f"slack:#{name}") for place, name in (await joined_of_type(api, types)).items()]


async def _user_or_dm_exists(api: SlackApi, name: str) -> bool:
    try:
        if name.startswith("D"):
            await api.call("conversations_info", channel=name)
        else:
            await api.call("users_info", user=name)
    except Refused:
        return False
    return True
