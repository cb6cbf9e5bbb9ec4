"""A reverse proxy before Synapse, with which a test sees requests and changes answers."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.fakes.serving import serving


@dataclass
class Gateway:
    """`intercept` may give a status and a body in Synapse's place, and `rewrite` may change Synapse's body."""

    upstream: str
    http: aiohttp.ClientSession
    url: str = ""
    paths: list = field(default_factory=list)
    intercept: object = lambda path, body: None
    rewrite: object = lambda body: body

    async def handle(self, request):
        self.paths.append(request.path)
        body = await request.read()
        if answer := self.intercept(request.path, body):
            return web.json_response(answer[1], status=answer[0])
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url = URL(self.upstream + request.raw_path, encoded=True)
        async with self.http.request(request.method, url, data=body, headers=headers) as reply:
            return web.Response(
                body=self.rewrite(await reply.read()), status=reply.status, content_type=reply.content_type
            )


@asynccontextmanager
async def gateway_to(synapse):
    gateway = Gateway(synapse.url, synapse.http)
    async with serving([web.route("*", "/{path:.*}", gateway.handle)]) as gateway.url:
        yield gateway
