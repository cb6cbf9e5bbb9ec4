"""A small web site and search engine on loopback, for tests of the tools that open URLs."""

import gzip
import socket

import pytest
from aiohttp import web

from tests.support.fakes.model import Use
from tests.support.fakes.serving import serving
from tests.support.sample_files import pdf

NAMES = ("wiki.test", "other.test", "inner.test")
ARTICLE = "".join(f"<p>Paragraph {n} says that the café deploys on Tuesdays, after its review.</p>" for n in range(8))
PAGE = f"<html><head><title>Handbook</title><script>track()</script></head><body>{ARTICLE}</body></html>"


@pytest.fixture
async def site(monkeypatch):
    """Serve the site under each of `NAMES`, and make every other name unknown.

    `site(path, host)` returns a URL, and `site.asked` lists the paths that were requested.
    """
    resolve = socket.getaddrinfo

    def stub(host, *rest, **options):
        if host not in (*NAMES, "127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, "not known")
        return resolve("127.0.0.1", *rest, **options)

    def site(path, host="wiki.test"):
        return url.replace("127.0.0.1", host) + path

    async def answer(request):
        site.asked.append(request.path_qs)
        found = {"title": "The <strong>handbook</strong>", "url": site("/page?found")}
        echo = f"You searched for\nURL: {request.query.get('q')}"
        match request.path:
            case "/to":
                raise web.HTTPFound(request.query.get("url", request.path))
            case "/page":
                return web.Response(body=PAGE.encode("cp1252"), content_type="text/html", charset="windows-1252")
            case "/pdf":
                return web.Response(body=pdf("Sales are up"))
            case "/huge":
                return web.Response(body=gzip.compress(b"words " * 5_000_000, 1), headers={"Content-Encoding": "gzip"})
            case "/search" if request.query["format"] == "json":
                return web.json_response({"results": [found | {"content": echo}]})
            case "/res/v1/web/search" if request.headers["X-Subscription-Token"] == "key":
                return web.json_response({"web": {"results": [found | {"description": echo}]}})
        raise web.HTTPNotFound

    site.asked = []
    monkeypatch.setattr(socket, "getaddrinfo", stub)
    async with serving([web.get("/{path:.*}", answer)]) as url:
        yield site


def fetch(url):
    """Return the fake model's call of `web_fetch`."""
    return Use("web_fetch", url=url)
