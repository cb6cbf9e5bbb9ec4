"""Imports a module that needs a large library on a thread, so that the event loop is not blocked meanwhile."""

import asyncio
import threading
from importlib import import_module

_IMPORT_LOCK = threading.Lock()
"""Two threads that import the same packages in different orders can get a module that is only half loaded."""


async def preload(module: str) -> None:
    """Import the module in the background. Afterwards an `import` statement for it returns at once."""
    await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    with _IMPORT_LOCK:
        import_module(module)
