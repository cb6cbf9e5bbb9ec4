"""An MCP server's OAuth issuer that registers no client, as GitHub's does not."""

import base64
import hashlib
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from tests.support.fakes.serving import serving

CLIENT_ID, SECRET = "Iv1.threadhand", "the-secret-of-the-client"


class FakeIssuer:
    """`clients` has each known client's redirect address. `metadata` is added to what the issuer says of itself."""

    def __init__(self, **metadata):
        self.metadata, self.clients, self._asked = metadata, {}, None

    @asynccontextmanager
    async def running(self):
        routes = [
            web.get("/.well-known/oauth-protected-resource/mcp", self._resource),
            web.get("/.well-known/oauth-authorization-server/login", self._about),
            web.get("/login/authorize", self._authorize),
            web.post("/login/token", self._token),
            web.post("/mcp", self._challenge),
        ]
        async with serving(routes) as self.url:
            self.issuer = f"{self.url}/login"
            yield self

    async def _challenge(self, _):
        return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})

    async def _resource(self, _):
        return web.json_response({"resource": f"{self.url}/mcp", "authorization_servers": [self.issuer]})

    async def _about(self, _):
        endpoints = {"authorization_endpoint": f"{self.issuer}/authorize", "token_endpoint": f"{self.issuer}/token"}
        about = {"issuer": self.issuer, "code_challenge_methods_supported": ["S256"]}
        return web.json_response(about | endpoints | self.metadata)

    async def _authorize(self, request):
        asked = self._asked = request.query
        if self.clients.get(asked["client_id"]) != asked["redirect_uri"]:
            raise web.HTTPBadRequest(text="The redirect_uri is not associated with this application.")
        raise web.HTTPFound(
            URL(asked["redirect_uri"]).with_query(code="granted", state=asked["state"], iss=self.issuer)
        )

    async def _token(self, request):
        form = await request.post()
        basic = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        client, secret = basic.split(":") if basic else (form["client_id"], form.get("client_secret"))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        expected = (self._asked["client_id"], SECRET if client == CLIENT_ID else None, self._asked["code_challenge"])
        if (client, secret, challenge.decode()) != expected:
            return web.json_response({"error": "invalid_client"}, status=401)
        return web.json_response({"access_token": "the-access-token", "token_type": "bearer"})
