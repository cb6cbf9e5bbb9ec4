"""Support for the operator's outbound proxy, as set by HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Any, Self
from urllib.request import getproxies_environment

import aiohttp
from yarl import URL

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class ProxyError(aiohttp.ClientConnectionError):
    """The proxy did not pass a request on. The message is a clause with no password and no part of the request."""


@dataclass(frozen=True)
class OutboundProxies:
    """The values of the proxy variables. The two proxies are not shown by `repr`, since they may hold a password."""

    http: str = field(default="", repr=False)
    https: str = field(default="", repr=False)
    exempt: str = ""
    """The value of NO_PROXY."""

    @classmethod
    def from_environment(cls) -> Self:
        """Read the variables. A variable in lower case takes precedence over the same in upper case."""
        values = {scheme: value.strip() for scheme, value in getproxies_environment().items()}
        fallback = values.get("all", "")
        return cls(values.get("http") or fallback, values.get("https") or fallback, values.get("no", ""))

    def for_url(self, url: URL) -> URL | None:
        """Return the proxy for a URL, or None for a direct connection. Raises `ProxyError` for a malformed variable."""
        address = self.https if url.scheme in ("https", "wss") else self.http
        exemptions = self.exempt.lower().replace(",", " ").split()
        if not address or any(_matches_no_proxy(entry, url) for entry in exemptions):
            return None
        with suppress(ValueError):
            proxy = URL(address if "://" in address else f"http://{address}")
            if proxy.host and proxy.scheme in _DEFAULT_PORTS:
                return proxy.with_port(proxy.port or _DEFAULT_PORTS[proxy.scheme])
        raise ProxyError(
            "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http://, https:// or socks5:// address"
        )

    def variables(self) -> dict[str, str]:
        """Return the variables for a child process, in both letter cases, since programs differ in which they read."""
        lower = {"http_proxy": self.http, "https_proxy": self.https, "no_proxy": self.exempt}
        return {spelling: value for name, value in lower.items() if value for spelling in (name, name.upper())}


def proxy_for(url: URL | str) -> URL | None:
    """Return the environment's proxy for a URL, or None for a direct connection."""
    return OutboundProxies.from_environment().for_url(URL(url))


def is_socks(proxy: URL) -> bool:
    return proxy.scheme.startswith("socks")


def proxy_failure(proxy: URL, status: int | None = None) -> ProxyError:
    """Return the error for a proxy that answered with an HTTP status, or that made no connection."""
    if status == 407:
        cause = "wants a user and a password, or refused those in its variable"
    elif status:
        cause = f"answered with status {status}"
    else:
        cause = "can't be reached, or made no connection"
    return ProxyError(f"the proxy {proxy.host}:{proxy.port} {cause}")


def http_session(url: URL | str, **options: Any) -> aiohttp.ClientSession:
    """Return an aiohttp session for requests to the server of `url`, through the environment's proxy for that server.

    aiohttp's `trust_env` is not used: it ignores ALL_PROXY and networks in NO_PROXY, and sends logins from ~/.netrc.
    """
    middlewares = options.pop("middlewares", ())
    with suppress(ProxyError):  # A malformed variable is reported by each request.
        proxy = proxy_for(url)
        if proxy and is_socks(proxy):
            return _socks_session(proxy, middlewares, options)
        if proxy and URL(url).scheme == "http":
            # Some proxies, such as tinyproxy, close the connection after each plain request and do not say so.
            options["connector"] = aiohttp.TCPConnector(force_close=True)
    return aiohttp.ClientSession(middlewares=(*middlewares, _use_http_proxy), **options)


async def _use_http_proxy(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """A middleware that chooses the proxy for each request, because a redirect may leave the hosts in NO_PROXY."""
    proxy = proxy_for(request.url)
    if not proxy or is_socks(proxy):
        return await send(request)
    request.update_proxy(proxy, None, None)
    try:
        response = await send(request)
    except aiohttp.ClientHttpProxyError as error:
        raise proxy_failure(proxy, error.status) from None
    except (aiohttp.ClientProxyConnectionError, aiohttp.ClientConnectorDNSError):
        raise proxy_failure(proxy) from None
    if response.status == 407:
        response.close()
        raise proxy_failure(proxy, response.status)
    return response


def _socks_session(proxy: URL, middlewares: Any, options: dict[str, Any]) -> aiohttp.ClientSession:
    import aiohttp_socks

    async def convert_errors(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        try:
            return await send(request)
        except (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError):
            raise proxy_failure(proxy) from None

    connector = aiohttp_socks.ProxyConnector.from_url(str(proxy.with_scheme("socks5")), rdns=True)
    return aiohttp.ClientSession(connector=connector, middlewares=(*middlewares, convert_errors), **options)


def _matches_no_proxy(entry: str, url: URL) -> bool:
    """Whether an entry of NO_PROXY matches a URL: `*`, a domain with its subdomains, an address or a network."""
    if with_port := re.fullmatch(r"(\[.+\]|[^:]+):([0-9]+)", entry):
        return int(with_port[2]) == url.port and _matches_no_proxy(with_port[1], url)
    host = (url.raw_host or "").lower().removesuffix(".")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")
