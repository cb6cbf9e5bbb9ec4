"""The policy that says which hosts a sandbox may connect to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator

from agent.net import address_guard

_LOCALHOST = ("127.0.0.1/32", "::1/128")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_WITH_PORT = re.compile(r"\[(?P<bracketed>[^\]]+)\](:(?P<after>[0-9]+))?|(?P<host>[^:]+):(?P<port>[0-9]+)")


@dataclass(frozen=True)
class HostPattern:
    """An entry of `allow_hosts`: a name, a glob of names, an address or a network, on one port or on all ports."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        host = text.lower()
        port = None
        if parts := _WITH_PORT.fullmatch(host):
            host = parts["bracketed"] or parts["host"]
            port = parts["after"] or parts["port"]
        pattern = cls(host, int(port) if port else None)
        is_valid_host = pattern.networks or _NAME.fullmatch(host)
        is_valid_port = not port or 0 < int(port) < 65536
        if not (is_valid_host and is_valid_port):
            raise ValueError(
                f'{text!r} names no host; write "example.org", "*.example.org", "10.0.0.7:8443" or "10.0.0.0/8"'
            )
        return pattern

    @property
    def networks(self) -> tuple[str, ...]:
        """The IP networks that the pattern spells out. A name spells out none, except `localhost`."""
        try:
            return _LOCALHOST if self.host == "localhost" else (str(ip_network(self.host)),)
        except ValueError:
            return ()

    @property
    def is_loopback(self) -> bool:
        return any(ip_network(network).is_loopback for network in self.networks)


def _check_pattern(text: str) -> str:
    HostPattern.parse(text)
    return text


AllowedHost = Annotated[str, AfterValidator(_check_pattern)]


@dataclass(frozen=True)
class HostPolicy:
    """Decides which hosts the sandbox proxy may look up and connect to."""

    public: bool
    """Whether the whole public internet is allowed."""
    listed: tuple[HostPattern, ...] = ()
    """The entries of `allow_hosts`.

    A name is allowed at its public addresses only; a private address must itself be listed.
    """
    servers: tuple[HostPattern, ...] = ()
    """The servers that a runner's config names. Each is allowed at whatever address its name has."""

    def may_look_up(self, host: str, port: int) -> bool:
        """Whether the host may be resolved. A look-up sends the name to a name server, so it can carry data out."""
        names = [pattern.host for pattern in self._patterns_for_port(port)]
        return self.public or address_guard.is_listed(host, names) or self._lists_address(host, port)

    def may_connect(self, host: str, address: str, port: int) -> bool:
        """Whether the proxy may connect to `address`, which `host` has resolved to."""
        if HostPattern(host, port) in self.servers:
            return True
        networks = [network for pattern in self._patterns_for_port(port) for network in pattern.networks]
        return self.may_look_up(host, port) and address_guard.may_connect(address, address, networks)

    @property
    def loopback_patterns(self) -> list[HostPattern]:
        return [pattern for pattern in (*self.listed, *self.servers) if pattern.is_loopback]

    def _patterns_for_port(self, port: int) -> list[HostPattern]:
        return [pattern for pattern in (*self.listed, *self.servers) if pattern.port in (None, port)]

    def _lists_address(self, host: str, port: int) -> bool:
        wanted = [ip_network(network) for network in HostPattern(host).networks]
        listed = [ip_network(network) for pattern in self._patterns_for_port(port) for network in pattern.networks]
        return any(address.network_address in network for address in wanted for network in listed)


def find_servers(texts: Iterable[str]) -> tuple[HostPattern, ...]:
    """Return the servers that a runner's arguments and variables name, as an HTTP URL or as `HOST:PORT`."""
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
