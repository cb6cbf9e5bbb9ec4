"""Imports a module with a large library on a thread, so that the channels need not wait for it."""

import asyncio
import threading
from importlib import import_module

_ONE_AT_A_TIME = threading.Lock()
"""Two threads that import the same packages in different orders can get a module that is half loaded."""


async def preload(module: str) -> None:
    """Afterwards an `import` statement for the module returns at once."""
    await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    with _ONE_AT_A_TIME:
        import_module(module)
