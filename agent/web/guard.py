"""Which addresses may be connected to. It is asked about the very address that a socket is opened for."""

import asyncio
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_UNICAST = ip_network("2000::/3")
# The first is Azure's own service for its machines. Older Pythons take the second for public.
_NOT_PUBLIC = (ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24"))


def is_listed(host: str, domains: Sequence[str]) -> bool:
    return any(fnmatchcase(host.lower().removesuffix("."), each) for each in domains)


def may_connect(host: str, address: str, private: Sequence[str]) -> bool:
    """`private` holds the networks and the names that the operator allows."""
    try:
        ip = _unwrapped(ip_address(address))
    except ValueError:
        return False
    unicast = not ip.is_multicast and (ip.version == 4 or ip in _UNICAST)
    if ip.is_global and unicast and not any(ip in each for each in _NOT_PUBLIC):
        return True
    return is_listed(host, private) or any(ip in ip_network(each) for each in private if "/" in each)


def refusal(host: str) -> str:
    return f"Refused: {host} is a private address. An operator can list it in web.private."


async def refusal_behind_proxy(host: str, private: Sequence[str]) -> str | None:
    """Why a proxy may not be asked for this host, if it may not. The proxy chooses the address, so all must pass."""
    if is_listed(host, private):
        return None
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return f"Refused: {host} can't be resolved here, so it may be private. An operator can list it in web.private."
    return None if all(may_connect(host, str(address), private) for *_, (address, *_) in found) else refusal(host)


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """An IPv6 address may only stand for an IPv4 one."""
    if isinstance(ip, IPv4Address):
        return ip
    return IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
