"""A program that opens a listening socket in a sandbox's network namespace, and sends the socket to the bot.

A process with threads can't join a user namespace, so the bot can't do this itself. The program runs with
`python -I -S`, and imports only the standard library.
"""

import ctypes
import fcntl
import os
import socket
import sys
from pathlib import Path

_NS_GET_USERNS = 0xB701


def main(namespace: str, channel: str, address: str) -> None:
    """Listen on `address` (`HOST:PORT`) and send the socket. `namespace` and `channel` are inherited descriptors."""
    owner = fcntl.ioctl(int(namespace), _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), Path("/proc/self/ns/user").stat()):
        _join(owner)
    _join(int(namespace))
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(fileno=int(channel)) as bot, socket.create_server((host, int(port)), family=family) as listener:
        socket.send_fds(bot, [b"."], [listener.fileno()])


def _join(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(error.strerror)
