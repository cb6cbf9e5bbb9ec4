"""Checks the Matrix login, the rooms that the bot delivers to, and its sending rate against Synapse's rate limit."""

from contextlib import AsyncExitStack, ExitStack

import aiohttp

from agent.net.proxies import http_session
from bot.cli.doctor.config_warnings import configured_destinations
from bot.config.base import Config, StartError
from bot.config.process_locks import lock_server
from bot.runtime.findings import Check, DoctorFinding, fault, ok, warning
from channels.base import RateLimited, Refused, Unreachable
from channels.matrix import account_checks
from channels.matrix.api import MatrixApi
from channels.matrix.credentials import account_folder
from channels.matrix.discovery import open_api
from channels.matrix.login import MatrixLogin
from channels.matrix.settings import MatrixSettings

SYNAPSE_DEFAULT_RATE = 0.2
"""The events a second that Synapse allows an account as it is shipped."""
ADMIN_TOKEN = "SYNAPSE_ADMIN_TOKEN"


async def check_matrix(config: Config, settings: MatrixSettings) -> Check:
    async with AsyncExitStack() as stack:
        configured = str(settings.homeserver).rstrip("/")
        try:
            api = await stack.enter_async_context(open_api(settings, http_session))
        except Unreachable as error:
            yield fault(f"{configured}: {error}", "Set matrix.homeserver to the address that clients use.")
            return
        if api.homeserver != configured:
            yield ok(f"the .well-known file of {configured} names the homeserver {api.homeserver}")
        if problem := await _log_in(config, settings, api):
            yield problem
            return
        yield ok(f"{settings.user_id} is logged in")
        for key, place in configured_destinations(config.settings).items():
            if place.startswith("matrix:"):
                yield await _check_destination(api, key, place.removeprefix("matrix:"))
        yield await _check_rate_limit(api, settings, config.env.get(ADMIN_TOKEN, "").strip())


async def _log_in(config: Config, settings: MatrixSettings, api: MatrixApi) -> DoctorFinding | None:
    """Log `api` in, or return the fault that prevents it.

    Synapse allows few logins. So the password is the last resort, and that login is saved for the bot to use.
    """
    folder = account_folder(config.data_dir / "matrix", settings)
    if await account_checks.borrow_login(api, settings, folder):
        return None
    if not (settings.password or settings.refresh_token):
        return fault("matrix.access_token is not valid", "Set a new one, or matrix.password.")
    config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with ExitStack() as locks:
            lock_server(locks, config.data_dir)
            await MatrixLogin(api, settings, folder).start()
        api.renew = None  # Without the lock, nothing more may be saved.
    except StartError:
        return fault("the running bot is not logged in", "Its log says why. Or stop it, and run this again.")
    except RateLimited as limited:
        return fault(f"logins are {limited}", "Wait, and try again.")
    except Refused as refusal:
        return fault(f"the login is refused: {refusal}", "Mend matrix.user_id or matrix.password.")
    return None


async def _check_destination(api: MatrixApi, key: str, name: str) -> DoctorFinding:
    if name.startswith("@"):
        return ok(f"{key}: {name} gets an invite to a DM at the first post, and was not looked up")
    try:
        room_id = (await api.call("GET", "directory", "room", name))["room_id"] if name[0] == "#" else name
    except Refused:
        return fault(f"{key}: there is no room {name}", "Mend the alias.")
    if room_id in (await api.call("GET", "joined_rooms"))["joined_rooms"]:
        return ok(f"{key}: the bot is in {name}")
    return fault(f"{key}: the bot is not in {name}", "Have someone in access.users invite it while it runs.")


async def _check_rate_limit(api: MatrixApi, settings: MatrixSettings, admin_token: str) -> DoctorFinding:
    """Compare the configured rate with the account's limit.

    Only a server admin can read the limit. Anyone else would have to send events until it is hit.
    """
    rate = settings.messages_per_second
    url = account_checks.rate_limit_override_url(api, settings.user_id)
    body = '{"messages_per_second": 0, "burst_count": 0}'
    lift_command = f"""curl -H "Authorization: Bearer ${ADMIN_TOKEN}" -d '{body}' '{url}'"""
    try:
        limit = await account_checks.fetch_rate_limit_override(api.http, url, admin_token) if admin_token else None
    except (Refused, aiohttp.ClientError, TimeoutError) as error:
        return warning(f"the rate limit can't be read: {error}", f"{ADMIN_TOKEN} must be a server admin's token.")
    if limit is None and rate <= SYNAPSE_DEFAULT_RATE:
        message = "the bot keeps to Synapse's stock rate limit of one event in 5 s, so streaming is coarse"
        return warning(message, f"Lift it, and then set matrix.messages_per_second = 5:\n{lift_command}")
    if limit is None and not admin_token:
        return ok(f"the bot counts on a rate limit of {rate:g} events a second; set {ADMIN_TOKEN} to have that checked")
    if limit is None or 0 < limit < rate:
        actual = f"its rate limit is {limit:g}" if limit else "has the server's rate limit, which is 0.2 as shipped"
        return warning(f"the bot sends {rate:g} events a second, and {actual}", f"Lift it:\n{lift_command}")
    if rate <= SYNAPSE_DEFAULT_RATE:
        return warning("the rate limit is lifted, but the bot still keeps to it", "Set matrix.messages_per_second = 5.")
    return ok(f"the rate limit allows the bot's {rate:g} events a second")
