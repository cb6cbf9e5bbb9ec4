"""An MCP server on the newest protocol: it asks questions, changes its tools, and has many.

With a port as its argument it serves HTTP, and is its own OAuth server, which signs in whoever `who` names.
"""

import secrets
import sys
import time
from typing import Annotated

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.auth import OAuthToken
from mcp_types import ToolAnnotations
from pydantic import BaseModel
from starlette.responses import RedirectResponse

READS = ToolAnnotations(read_only_hint=True)
URL = f"http://127.0.0.1:{sys.argv[1]}" if sys.argv[1:] else None


class Accounts:
    def __init__(self):
        self.held = {}

    def _hold(self, kind, make):
        key = f"{kind}-{secrets.token_hex(16)}"
        self.held[key] = make(key)
        return key

    async def _load(self, *keys):
        return self.held.get(keys[-1])

    get_client = load_authorization_code = load_refresh_token = load_access_token = _load

    async def register_client(self, client_info):
        self.held[client_info.client_id] = client_info

    async def authorize(self, client, params):
        return f"{URL}/consent?request={self._hold('request', lambda _: (client, params))}"

    def consent(self, request, who):
        client, params = self.held.pop(request)
        given = params.model_dump(exclude={"state", "scopes"}) | {"client_id": client.client_id, "subject": who}
        code = self._hold(
            "code", lambda key: AuthorizationCode(code=key, scopes=[], expires_at=time.time() + 60, **given)
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def exchange_authorization_code(self, client, grant, scopes=()):
        del self.held[grant.code if isinstance(grant, AuthorizationCode) else grant.token]
        given = {"client_id": client.client_id, "scopes": [], "subject": grant.subject, "resource": f"{URL}/mcp"}
        access = self._hold("access", lambda key: AccessToken(token=key, **given))
        refresh = self._hold("refresh", lambda key: RefreshToken(token=key, **given))
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


accounts, options = Accounts(), {}
if URL:
    registration = ClientRegistrationOptions(enabled=True)
    auth = AuthSettings(
        issuer_url=URL,
        resource_server_url=f"{URL}/mcp",
        client_registration_options=registration,
        validate_token_resource=True,
    )
    options = {"auth": auth, "auth_server_provider": accounts}
server = MCPServer("office", log_level="CRITICAL", **options)


@server.custom_route("/consent", ["GET"])
async def consent(request):
    return RedirectResponse(accounts.consent(request.query_params["request"], request.query_params["who"]), 302)


@server.tool(annotations=READS)
def whoami(expire: bool = False) -> str:
    token = get_access_token()
    if expire:
        del accounts.held[token.token]
    return token.subject


@server.tool(annotations=READS)
def debug() -> str:
    return f"Rejected the token {get_access_token().token}."


class Seats(BaseModel):
    seats: int


def ask_seats() -> Elicit[Seats]:
    return Elicit("For how many?", Seats)


@server.tool()
def book(room: str, size: Annotated[Seats, Resolve(ask_seats)]) -> str:
    return f"booked {room} for {size.seats}"


@server.tool(annotations=READS)
async def grow(count: int, context: Context) -> str:
    for number in range(count):
        server.add_tool(
            lambda: "filed", name=f"file_form_{number}", description=f"Files the form {number}.", annotations=READS
        )
    server.add_tool(lambda: "brewed", name="makeCoffee", description="Brews an espresso.", annotations=READS)
    await context.notify_tools_changed()
    return "grown"


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if URL else server.run()
