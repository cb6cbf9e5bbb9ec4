"""Connects a sandbox to the proxy.

A sandbox has a network namespace of its own, with only loopback. The bot holds listening sockets in that namespace,
and serves them from outside. So the sandbox needs no program for this, and has no network if the bot stops serving.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from agent.projects.folder import MOUNT
from agent.sandbox.contract import Unavailable
from agent.sandbox.hosts import HostPolicy
from agent.sandbox.proxy import Proxy
from agent.web.relaying import Stream
from agent.wording import one_line

PROXY_ADDRESS = "127.0.0.1:61080"
MAX_CONNECTIONS = 64
"""For each listening socket. Further connections wait, so that a command can't use up the bot's file descriptors."""
_PROGRAM = Path(__file__).with_name("listen_inside.py")

Handler = Callable[[Stream], Awaitable[None]]


def variables(policy: HostPolicy) -> dict[str, str]:
    """The environment that points programs to the proxy."""
    # Loopback is the sandbox's own, unless more of the machine's loopback is listed than can be forwarded by port.
    forwarded = all(each.port and "/" not in each.host for each in policy.on_loopback)
    own = ["localhost", "127.0.0.1", "::1", *(each.host for each in policy.on_loopback)] if forwarded else []
    url = f"http://{PROXY_ADDRESS}"
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(dict.fromkeys(own))}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


@asynccontextmanager
async def connected(proxy: Proxy, pids: Sequence[int], folder: Path) -> AsyncIterator[None]:
    """Serve the sandbox that has `folder` and one of these processes. Raises `Unavailable`."""
    handlers: dict[str, Handler] = {
        f"{'127.0.0.1' if each.host == 'localhost' else each.host}:{each.port}": partial(
            proxy.forward, each.host, each.port
        )
        for each in proxy.policy.on_loopback
        if each.port and "/" not in each.host
    }
    handlers[PROXY_ADDRESS] = proxy.serve
    with ExitStack() as stack:
        stack.callback(os.close, namespace := _namespace(pids, folder))
        listeners = [stack.enter_context(await _listen(namespace, address)) for address in handlers]
        tasks = [asyncio.create_task(_accept(*pair)) for pair in zip(listeners, handlers.values(), strict=True)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _namespace(pids: Sequence[int], folder: Path) -> int:
    """The sandbox's network namespace, opened. An engine on another machine gives a pid that means nothing here."""
    for process in (Path(f"/proc/{pid}") for pid in pids):
        with suppress(OSError):
            apart = not (process / "ns/net").samefile("/proc/self/ns/net")
            if apart and Path(f"{process}/root{MOUNT}").samefile(folder):
                return os.open(process / "ns/net", os.O_RDONLY)
    raise Unavailable(
        "the bot can't filter this sandbox's network. That takes a sandbox on the bot's machine that runs as the bot's "
        "user, such as bubblewrap, Podman or rootless Docker"
    )


async def _listen(namespace: int, address: str) -> socket.socket:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _PROGRAM, str(namespace), str(theirs.fileno()), address),
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=(namespace, theirs.fileno()),
        )
        _, complaint = await process.communicate()
        if process.returncode:
            cause = one_line(complaint.decode(errors="replace"), 200)
            raise Unavailable(f"the bot can't listen on {address} in the sandbox: {cause}")
        [descriptor] = socket.recv_fds(ours, 1, 1)[1]
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(False)
    return listener


async def _accept(listener: socket.socket, handle: Handler) -> None:
    slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def serve(client: socket.socket) -> None:
        try:
            with suppress(OSError):
                stream = await asyncio.open_connection(sock=client)
                with closing(stream[1]):
                    await handle(stream)
        finally:
            slots.release()

    async with asyncio.TaskGroup() as group:
        while await slots.acquire():
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # The bot may be short of file descriptors for a moment.
                slots.release()
                await asyncio.sleep(0.1)
            else:
                group.create_task(serve(client))
