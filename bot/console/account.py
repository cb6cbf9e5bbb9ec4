"""The console's account page: a person's logins and API tokens. Admins see and revoke everyone's."""

from aiohttp import web

from agent.wording import one_line
from bot.console.pages import Refusal, Visitor
from storage import logins
from storage.logins import Login

DAYS = (7, 30, 90, 365)
MOST_TOKENS = 20


async def page(request: Visitor, token: str = "") -> web.Response:
    """Show the logins. `token` is a token that was just made, and is shown this one time."""
    return await request.show("account", logins=await _visible_logins(request), token=token, days=DAYS)


async def change(request: Visitor) -> web.Response:
    """Handle the page's forms: revoke a login, or make an API token."""
    return await _revoke(request) if "revoke" in request.form else await _make_token(request)


async def _revoke(request: Visitor) -> web.Response:
    logins_by_id = {login.id: login for login in await _visible_logins(request)}
    login = logins_by_id.get(request.form["revoke"])
    if not login:
        raise Refusal("There is no such login that you can revoke.", 404)
    await request.db.write(logins.revoke, [login.id])
    await request.record("login revoked", f"a {login.kind} of {login.person.id}")
    return request.go_to("account")


async def _make_token(request: Visitor) -> web.Response:
    person = request.viewer.person
    label = one_line(request.form.get("label", ""), 80)
    days = request.form.get("days", "")
    if not label or days not in map(str, DAYS):
        raise Refusal("Say what the token is for, and how long it lasts.")
    token_count = sum(
        login.kind == "token" and login.person.id == person.id for login in await _visible_logins(request)
    )
    if token_count >= MOST_TOKENS:
        raise Refusal(f"You have {MOST_TOKENS} tokens, which is the limit. Revoke one first.", 409)
    token = await request.db.write(logins.new_token, person, label, request.now, int(days) * 86400)
    await request.record("token made", label)
    return await page(request, token)


async def _visible_logins(request: Visitor) -> list[Login]:
    owners = None if request.viewer.admin else request.viewer.scope.identities
    return await request.db.read(logins.listed, request.now, owners)
