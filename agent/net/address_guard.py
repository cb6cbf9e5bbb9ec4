"""The guard against server-side request forgery: decides which IP addresses a tool may connect to.

Callers check the exact address that they open a socket for, so a name can't change its address after the check.
"""

import asyncio
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_IPV6_GLOBAL_UNICAST = ip_network("2000::/3")
# The first is Azure's service for its own machines. Older versions of Python treat the second as public.
_NOT_PUBLIC = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


def is_listed(host: str, domains: Sequence[str]) -> bool:
    """Whether the host matches one of the domains, which may have wildcards."""
    return any(fnmatchcase(host.lower().removesuffix("."), domain) for domain in domains)


def may_connect(host: str, address: str, private: Sequence[str]) -> bool:
    """Whether the host's address is public, or is allowed by `private`: the operator's list of names and networks."""
    try:
        ip = _unwrap_ipv4(ip_address(address))
    except ValueError:
        return False
    if _is_public(ip) or is_listed(host, private):
        return True
    return any(ip in ip_network(entry) for entry in private if "/" in entry)


def private_address_refusal(host: str) -> str:
    """Return the message for a host that `may_connect` has refused."""
    return f"Refused: {host} is a private address. An operator can list it in web.private."


async def refusal_behind_proxy(host: str, private: Sequence[str]) -> str | None:
    """Return why an outbound proxy must not be asked for this host, or None if it may be.

    The proxy chooses among the host's addresses, so all of them must be allowed.
    """
    if is_listed(host, private):
        return None
    try:
        addresses = await resolve_addresses(host)
    except (OSError, UnicodeError):
        return f"Refused: {host} can't be resolved here, so it may be private. An operator can list it in web.private."
    if all(may_connect(host, address, private) for address in addresses):
        return None
    return private_address_refusal(host)


async def resolve_addresses(host: str, port: int | None = None) -> list[str]:
    """Return the IP addresses of a host, in the resolver's order."""
    infos = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [str(socket_address[0]) for *_, socket_address in infos]


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    is_unicast = not ip.is_multicast and (ip.version == 4 or ip in _IPV6_GLOBAL_UNICAST)
    return ip.is_global and is_unicast and not any(ip in network for network in _NOT_PUBLIC)


def _unwrap_ipv4(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address that an IPv6 address merely stands for, or else the address itself."""
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(int(ip) & 0xFFFFFFFF)
    return ip.ipv4_mapped or ip.sixtofour or ip
