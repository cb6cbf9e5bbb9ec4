"""A process and its descendants: listing them, measuring them and ending them."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil


def of(root: int) -> list[psutil.Process]:
    """The root comes first. The list is empty if the root has ended."""
    with suppress(psutil.Error):
        process = psutil.Process(root)
        return [process, *process.children(recursive=True)]
    return []


def memory(tree: Iterable[psutil.Process]) -> int:
    """In bytes, with swap. A page that several processes share is counted once. It is 0 except on Linux."""
    total = 0
    for process in tree if psutil.LINUX else ():
        with suppress(psutil.NoSuchProcess):
            try:
                total += (used := process.memory_full_info()).pss + used.swap
            except psutil.AccessDenied:  # A process can hide its maps, as Chromium's do in their sandbox.
                total += (plain := process.memory_info()).rss - plain.shared
    return total


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end(leader: int, strays: Iterable[psutil.Process] = (), *, how: signal.Signals = signal.SIGKILL) -> None:
    """The leader's group, and those that may have left it."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, how)
    for process in strays:
        with suppress(psutil.Error):
            process.send_signal(how)
