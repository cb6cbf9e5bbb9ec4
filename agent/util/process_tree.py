"""Lists, measures and kills a process together with its descendants."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil


def list_processes(root: int) -> list[psutil.Process]:
    """Return the process `root`, followed by its descendants. The list is empty if the root has ended."""
    with suppress(psutil.Error):
        process = psutil.Process(root)
        return [process, *process.children(recursive=True)]
    return []


def memory_bytes(tree: Iterable[psutil.Process]) -> int:
    """Return the memory and swap that the processes use. A shared page is counted once. Always 0 except on Linux."""
    total = 0
    for process in tree if psutil.LINUX else ():
        with suppress(psutil.NoSuchProcess):
            try:
                full = process.memory_full_info()
                total += full.pss + full.swap
            except psutil.AccessDenied:  # A process can hide its maps, as Chromium's do in their sandbox.
                basic = process.memory_info()
                total += basic.rss - basic.shared
    return total


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_group(leader: int, strays: Iterable[psutil.Process] = (), *, how: signal.Signals = signal.SIGKILL) -> None:
    """Send a signal to the leader's process group, and to `strays`: processes that may have left the group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, how)
    for process in strays:
        with suppress(psutil.Error):
            process.send_signal(how)
