"""The proxy variables, with a real proxy. Every server is the test's own, on loopback."""

import asyncio
import socket
import ssl
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from agent.net.address_guard import refusal_behind_proxy
from agent.net.proxies import OutboundProxies, ProxyError, http_session, proxy_for
from bot.app.http_server import serve_http as serving_app
from bot.config.http_settings import HttpSettings
from bot.features.browser.driver.socks_proxy import GuardedSocksProxy as BrowserProxy
from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.a2a_agent import travel_agent
from tests.support.real.bot import model_config
from tests.support.real.programs import require
from tests.support.real.proxy import tinyproxy, use_proxy
from tests.support.waiting import free_port, until
from tests.support.webhooks import CALLBACK_SECRET, ROUTE, WebhookSender

ALLOW = [{"action": "allow"}]
PROXY = "http://proxy.test:3128"


@pytest.fixture
async def proxy(tmp_path):
    async with tinyproxy(tmp_path) as running:
        yield running


@pytest.fixture
def start(start, proxy, monkeypatch, slack, model):
    """Starts the application. All but Slack and the model then go through the proxy."""

    async def start_behind_proxy(**sections):
        app, exempt = await start(**sections), ",".join(URL(each.url).authority for each in (slack, model))
        use_proxy(monkeypatch, HTTP_PROXY=proxy.url, HTTPS_PROXY=proxy.url, NO_PROXY=exempt)
        return app

    return start_behind_proxy


@pytest.fixture
async def site():
    """Gives the URL of a path, on the host `localhost` by default."""

    def site(path, host="localhost"):
        return url.replace("127.0.0.1", host) + path

    async def answer(request):
        site.asked.append(request.path)
        assert "Proxy-Authorization" not in request.headers
        match request.path:
            case "/to":
                raise web.HTTPFound(request.query["url"])
            case "/search":
                return web.json_response({"results": [{"title": "Handbook", "url": site("/page")}]})
            case "/socket":
                await (opened := web.WebSocketResponse()).prepare(request)
                return opened
            case "/app":
                script = f"new WebSocket('{site('/socket').replace('http', 'ws')}')"
                page = f"<p>Deploys are on Tuesday.<img src={site('/inner', '127.0.0.1')}><script>{script}</script>"
                return web.Response(text=page, content_type="text/html")
        return web.Response(text="Deploys are on Tuesday.")

    site.asked = []
    async with serving([web.route("*", "/{path:.*}", answer)]) as url:
        yield site


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"HTTPS_PROXY": PROXY}, "https://a.test", PROXY),
        ({"HTTPS_PROXY": PROXY}, "http://a.test", None),
        ({"http_proxy": " proxy.test:3128 "}, "http://a.test", PROXY),
        ({"https_proxy": PROXY, "HTTPS_PROXY": "http://other.test"}, "https://a.test", PROXY),
        ({"all_proxy": "socks5://other.test", "HTTPS_PROXY": PROXY}, "https://a.test", PROXY),
        ({"ALL_PROXY": "socks5h://proxy.test"}, "http://a.test", "socks5h://proxy.test:1080"),
        ({"ALL_PROXY": PROXY, "no_proxy": "*"}, "https://a.test", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "b.test, A.test"}, "https://www.a.test.", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "*.a.test .b.test"}, "https://b.test", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "a.test,"}, "https://data.test", PROXY),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "a.test:443"}, "https://a.test", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "a.test:8443"}, "https://a.test", PROXY),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "127.0.0.0/8"}, "http://127.0.0.9:81", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "::1"}, "http://[::1]:81", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "[::1]:81"}, "http://[::1]:81", None),
    ],
)
def test_the_variables_choose_the_proxy(monkeypatch, variables, url, expected):
    use_proxy(monkeypatch, **variables)
    assert proxy_for(url) == (expected and URL(expected))


async def test_the_web_tools_use_the_proxy_and_the_guard_holds(start, use, proxy, site):
    settings = {"domains": ["*"], "private": ["localhost"], "search": {"provider": "searxng", "url": site("")}}
    app, private = await start(web=settings, rules=ALLOW), site("/inner", "127.0.0.1")
    urls = (site("/page"), private, site(f"/to?url={private}"), private.replace("127.0.0.1", "2130706433"))
    page, *refused, found = await use(
        app, *(Use("web_fetch", url=each) for each in urls), Use("web_search", query="deploys")
    )
    assert "Tuesday" in page and "Handbook" in found and all("is a private address" in each for each in refused)
    assert sorted(URL(each.split()[1]).path for each in proxy.requests) == sorted(site.asked)
    assert sorted(site.asked) == ["/page", "/search", "/to"]


async def test_the_browser_uses_the_proxy_and_the_guard_holds(start, use, model, proxy, site):
    require("chromium", "chromium-browser", "google-chrome", package="chromium")
    settings = {"domains": ["*"], "private": ["localhost"]}
    app = await start(**model_config(model, tools=["browser"]), web=settings, rules=ALLOW)
    [page] = await use(app, Use("browser", action="open", url=site("/app")))
    await until(lambda: "/socket" in site.asked)
    assert "Tuesday" in page and "127.0.0.1 is a private address" in page and "/inner" not in site.asked
    assert {f"GET {site('/app')}", f"CONNECT localhost:{URL(site('')).port}"} <= set(proxy.requests)


async def test_declared_tools_and_remote_agents_use_the_proxy(start, use, proxy, site):
    show = [sys.executable, "-Sc", "import os; print(os.environ['https_proxy'].rpartition('@')[2])"]
    tools = {"ask": {"description": "Asks.", "url": site("/api")}, "show": {"description": "Shows.", "command": show}}
    async with travel_agent() as travel:
        app = await start(tools=tools, remote_agents={"travel": {"url": travel.url}}, rules=ALLOW)
        asked, shown, booked = await use(
            app, Use("ask"), Use("show"), Use("invoke_agent", agent="travel", message="a train")
        )
    assert "Tuesday" in asked and f"127.0.0.1:{proxy.port}" in shown and "Booked: a train" in booked
    assert {f"GET {site('/api')}", f"POST {travel.url}/a2a"} <= set(proxy.requests)


async def test_a_write_that_the_proxy_refuses_is_not_in_doubt(start, use, proxy, site, monkeypatch):
    urls = {"plain": site("/api"), "secure": site("/api").replace("http:", "https:")}
    tools = {name: {"description": "Pays.", "method": "POST", "url": url} for name, url in urls.items()}
    app = await start(tools=tools, rules=ALLOW)
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"127.0.0.1:{proxy.port}")
    for result in await use(app, Use("plain"), Use("secure")):
        assert f"not sent, because the proxy 127.0.0.1:{proxy.port} wants a user and a password" in result
    assert not site.asked


async def test_a_callback_uses_the_proxy(start, model, proxy, site):
    model.answers(Say("Fine."))
    app = await start(webhooks={"ci": ROUTE | {"callback_url": site("/back"), "callback_secret": CALLBACK_SECRET}})
    async with serving_app(app, HttpSettings(port=0)) as port:
        await WebhookSender(app, port).deliver()
        await until(lambda: site.asked)
    assert proxy.requests == [f"POST {site('/back')}"]


async def test_https_goes_through_a_tunnel_and_through_the_browsers_proxy_by_socks(proxy, tmp_path, monkeypatch):
    async def answer(request):
        return web.Response(text=request.scheme)

    key, certificate, notes = tmp_path / "key.pem", tmp_path / "certificate.pem", []
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    made = [*command.split(), "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, made, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    await (server := RawTestServer(answer)).start_server(ssl=tls)
    url, trusting = f"https://localhost:{server.port}", ssl.create_default_context(cafile=certificate)
    async with (
        server,
        await BrowserProxy(["localhost"], notes.append, OutboundProxies(https=proxy.url)).listen() as socks,
    ):
        for address in (proxy.url, f"socks5://127.0.0.1:{socks.sockets[0].getsockname()[1]}"):
            use_proxy(monkeypatch, HTTPS_PROXY=address)
            async with http_session(url) as http, http.get(url, ssl=trusting) as response:
                assert await response.text() == "https"
    assert proxy.requests == [f"CONNECT {URL(url).authority}"] * 2 and not notes


@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "can't be reached"), ("socks5", "can't be reached"), ("ftp", "is not an http://")]
)
async def test_a_proxy_that_is_down_or_malformed_is_named_and_not_bypassed(site, monkeypatch, scheme, cause):
    use_proxy(monkeypatch, ALL_PROXY=f"{scheme}://hand:sesame@127.0.0.1:{free_port()}")
    with pytest.raises(ProxyError, match=cause) as raised:
        async with http_session(site("/")) as http:
            await http.get(site("/"))
    assert isinstance(raised.value, aiohttp.ClientError) and "sesame" not in str(raised.value) and not site.asked


async def test_a_name_that_only_the_proxy_could_resolve_must_be_listed(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "can't be resolved here" in await refusal_behind_proxy("wiki.test", ["127.0.0.0/8"])
    assert await refusal_behind_proxy("wiki.test", ["*.test"]) is None
