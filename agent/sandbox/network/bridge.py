"""Connects a sandbox to the proxy.

A sandbox has its own network namespace, with only loopback. The bot holds listening sockets in that namespace, and
serves them from outside. So the sandbox needs no helper program, and has no network if the bot stops serving.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from agent.net.tcp_relay import TcpStream
from agent.sandbox.base import CommandStartError
from agent.sandbox.confined_folder import WORKDIR_MOUNT
from agent.sandbox.network.host_policy import HostPattern, HostPolicy
from agent.sandbox.network.proxy import SandboxProxy
from agent.util.formatting import one_line

PROXY_ADDRESS = "127.0.0.1:61080"
MAX_CONNECTIONS = 64
"""The limit for each listening socket.

Further connections wait, so that a command can't use up the bot's file descriptors.
"""
_LISTEN_SCRIPT = Path(__file__).with_name("listen_inside.py")

_Handler = Callable[[TcpStream], Awaitable[None]]


def proxy_env(policy: HostPolicy) -> dict[str, str]:
    """Return the environment variables that point programs to the proxy."""
    # Loopback bypasses the proxy, unless more of the machine's loopback is allowed than can be forwarded port by port.
    no_proxy = []
    if all(map(_can_forward, policy.loopback_patterns)):
        no_proxy = ["localhost", "127.0.0.1", "::1", *(pattern.host for pattern in policy.loopback_patterns)]
    url = f"http://{PROXY_ADDRESS}"
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(dict.fromkeys(no_proxy))}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


@asynccontextmanager
async def serve_sandbox(proxy: SandboxProxy, pids: Sequence[int], folder: Path) -> AsyncIterator[None]:
    """Serve a sandbox's connections during the block.

    The sandbox is the one that works in `folder` and has one of these processes. Raises `CommandStartError`.
    """
    handlers: dict[str, _Handler] = {}
    for pattern in filter(_can_forward, proxy.policy.loopback_patterns):
        assert pattern.port
        ip = "127.0.0.1" if pattern.host == "localhost" else pattern.host
        handlers[f"{ip}:{pattern.port}"] = partial(proxy.forward, pattern.host, pattern.port)
    handlers[PROXY_ADDRESS] = proxy.serve
    with ExitStack() as stack:
        namespace = _open_namespace(pids, folder)
        stack.callback(os.close, namespace)
        listeners = [stack.enter_context(await _listen(namespace, address)) for address in handlers]
        tasks = [asyncio.create_task(_accept_forever(*pair)) for pair in zip(listeners, handlers.values(), strict=True)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _can_forward(pattern: HostPattern) -> bool:
    """Whether the pattern names one address and one port, so that a single listening socket can serve it."""
    return bool(pattern.port) and "/" not in pattern.host


def _open_namespace(pids: Sequence[int], folder: Path) -> int:
    """Open the sandbox's network namespace, and return its file descriptor.

    Each pid is verified, because a container engine on another machine gives pids that mean nothing here.
    """
    for process in (Path(f"/proc/{pid}") for pid in pids):
        with suppress(OSError):
            is_separate = not (process / "ns/net").samefile("/proc/self/ns/net")
            if is_separate and Path(f"{process}/root{WORKDIR_MOUNT}").samefile(folder):
                return os.open(process / "ns/net", os.O_RDONLY)
    raise CommandStartError(
        "the bot can't filter this sandbox's network. That takes a sandbox on the bot's machine that runs as the bot's "
        "user, such as bubblewrap, Podman or rootless Docker"
    )


async def _listen(namespace: int, address: str) -> socket.socket:
    """Return a socket that listens on `address` inside the namespace."""
    bot_end, child_end = socket.socketpair()
    with bot_end, child_end:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _LISTEN_SCRIPT, str(namespace), str(child_end.fileno()), address),
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=(namespace, child_end.fileno()),
        )
        _, stderr = await process.communicate()
        if process.returncode:
            cause = one_line(stderr.decode(errors="replace"), 200)
            raise CommandStartError(f"the bot can't listen on {address} in the sandbox: {cause}")
        [descriptor] = socket.recv_fds(bot_end, 1, 1)[1]
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(False)
    return listener


async def _accept_forever(listener: socket.socket, handle: _Handler) -> None:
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
