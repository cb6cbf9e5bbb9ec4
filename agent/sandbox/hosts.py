"""Which hosts a sandbox may connect to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator

from agent.web import guard

_LOCALHOST = ("127.0.0.1/32", "::1/128")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_WITH_PORT = re.compile(r"\[(?P<bracketed>[^\]]+)\](:(?P<after>[0-9]+))?|(?P<host>[^:]+):(?P<port>[0-9]+)")


@dataclass(frozen=True)
class HostPattern:
    """A name, a glob of names, an address or a network, on one port or on all ports."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        host, port = text.lower(), None
        if parts := _WITH_PORT.fullmatch(host):
            host, port = parts["bracketed"] or parts["host"], parts["after"] or parts["port"]
        pattern = cls(host, int(port) if port else None)
        if not (pattern.networks or _NAME.fullmatch(host)) or (port and not 0 < int(port) < 65536):
            raise ValueError(
                f'{text!r} names no host; write "example.org", "*.example.org", "10.0.0.7:8443" or "10.0.0.0/8"'
            )
        return pattern

    @property
    def networks(self) -> tuple[str, ...]:
        """The addresses that the pattern itself lists. Of all names, only `localhost` lists any."""
        try:
            return _LOCALHOST if self.host == "localhost" else (str(ip_network(self.host)),)
        except ValueError:
            return ()

    @property
    def is_loopback(self) -> bool:
        return any(ip_network(each).is_loopback for each in self.networks)


def _checked(text: str) -> str:
    HostPattern.parse(text)
    return text


AllowedHost = Annotated[str, AfterValidator(_checked)]


@dataclass(frozen=True)
class HostPolicy:
    public: bool
    """Whether the whole public internet is allowed."""
    listed: tuple[HostPattern, ...] = ()
    """A listed name is allowed at its public addresses. A private address must itself be listed."""
    servers: tuple[HostPattern, ...] = ()
    """The servers that a runner's config names. Each is allowed at whatever address its name has."""

    def may_look_up(self, host: str, port: int) -> bool:
        """Whether the host may be resolved. A look-up sends the name to a name server, so it can carry data out."""
        return self.public or guard.is_listed(host, [each.host for each in self._on(port)]) or self._lists(host, port)

    def may_connect(self, host: str, address: str, port: int) -> bool:
        if HostPattern(host, port) in self.servers:
            return True
        networks = [network for each in self._on(port) for network in each.networks]
        return self.may_look_up(host, port) and guard.may_connect(address, address, networks)

    @property
    def on_loopback(self) -> list[HostPattern]:
        return [each for each in (*self.listed, *self.servers) if each.is_loopback]

    def _on(self, port: int) -> list[HostPattern]:
        return [each for each in (*self.listed, *self.servers) if each.port in (None, port)]

    def _lists(self, host: str, port: int) -> bool:
        wanted = [ip_network(each) for each in HostPattern(host).networks]
        listed = [ip_network(network) for each in self._on(port) for network in each.networks]
        return any(address.network_address in network for address in wanted for network in listed)


def servers_in(texts: Iterable[str]) -> tuple[HostPattern, ...]:
    """The servers that arguments and variables name, as an HTTP URL or as `HOST:PORT`."""
    found = []
    for text in texts:
        bare = [f"http://{text}"] if _WITH_PORT.fullmatch(text) else []
        for url in re.findall(r"""https?://[^\s"',]+""", text) or bare:
            try:
                parts = urlsplit(url)
                port = parts.port or (443 if parts.scheme == "https" else 80)
            except ValueError:
                continue
            if parts.hostname and "*" not in parts.hostname:
                found.append(HostPattern("127.0.0.1" if parts.hostname == "0.0.0.0" else parts.hostname, port))
    return tuple(dict.fromkeys(found))
