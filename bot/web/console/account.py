"""The console's account page: a person's logins and API tokens. Admins see and revoke everyone's."""

from aiohttp import web

from agent.util.formatting import one_line
from bot.web.console.pages import PageError, PageRequest
from storage.queries import logins
from storage.queries.logins import StoredLogin

TOKEN_LIFETIMES_DAYS = (7, 30, 90, 365)
MAX_TOKENS = 20


async def account_page(request: PageRequest, token: str = "") -> web.Response:
    """Show the logins. `token` is a token that was just made, and is shown this one time."""
    return await request.render(
        "account", logins=await _visible_logins(request), token=token, days=TOKEN_LIFETIMES_DAYS
    )


async def change_logins(request: PageRequest) -> web.Response:
    """Handle the page's forms: revoke a login, or make an API token."""
    return await _revoke(request) if "revoke" in request.form else await _make_token(request)


async def _revoke(request: PageRequest) -> web.Response:
    logins_by_id = {login.id: login for login in await _visible_logins(request)}
    login = logins_by_id.get(request.form["revoke"])
    if not login:
        raise PageError("There is no such login that you can revoke.", 404)
    await request.db.write(logins.revoke, [login.id])
    await request.audit("login revoked", f"a {login.kind} of {login.person.id}")
    return request.redirect("account")


async def _make_token(request: PageRequest) -> web.Response:
    person = request.principal.person
    label = one_line(request.form.get("label", ""), 80)
    days = request.form.get("days", "")
    if not label or days not in map(str, TOKEN_LIFETIMES_DAYS):
        raise PageError("Say what the token is for, and how long it lasts.")
    token_count = sum(
        login.kind == "token" and login.person.id == person.id for login in await _visible_logins(request)
    )
    if token_count >= MAX_TOKENS:
        raise PageError(f"You have {MAX_TOKENS} tokens, which is the limit. Revoke one first.", 409)
    token = await request.db.write(logins.new_token, person, label, request.now, int(days) * 86400)
    await request.audit("token made", label)
    return await account_page(request, token)


async def _visible_logins(request: PageRequest) -> list[StoredLogin]:
    owners = None if request.principal.admin else request.principal.scope.identities
    return await request.db.read(logins.list_active, request.now, owners)
