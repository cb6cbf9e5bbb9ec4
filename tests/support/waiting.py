"""Tests wait on conditions, never on the clock."""

import asyncio
import inspect
import socket
import threading
import time
from contextlib import suppress
from itertools import cycle


async def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        began, value = time.monotonic(), condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still waiting for {inspect.getsource(condition).strip()}"
        # A condition that asks a server would otherwise take the CPU that the server needs.
        await asyncio.sleep(min(max(0.02, 10 * (time.monotonic() - began)), 0.2))


def _ports(size=400):
    """From a block that this process alone holds, below the range from which outgoing connections get their ports."""
    for first in range(20_000, 32_768 - size, size):
        with socket.socket() as claim, suppress(OSError):
            claim.bind(("127.0.0.1", first))
            for port in cycle(range(first + 1, first + size)):
                if _is_free(port):
                    yield port


def _is_free(port):
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


_PORTS, _TAKING = _ports(), threading.Lock()


def free_port():
    with _TAKING:
        return next(_PORTS)
