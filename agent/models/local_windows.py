"""Reads the windows that a local server has really loaded its models with.

Its `/v1/models` does not say, and Ollama drops what is beyond the window without an error.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent.models.complaints import StatusError, Unreachable

if TYPE_CHECKING:
    from agent.models.client import Client

SECONDS = 5
ANY_MODEL = ""

_APIS: dict[str, Callable[[Any], dict[str, Any]]] = {
    # Ollama
    "/api/ps": lambda body: {each.get("model") or each["name"]: each.get("context_length") for each in body["models"]},
    # LM Studio
    "/api/v0/models": lambda body: {each["id"]: each.get("loaded_context_length") for each in body["data"]},
    # llama.cpp
    "/props": lambda body: {ANY_MODEL: body["default_generation_settings"]["n_ctx"]},
}


class LocalWindows:
    def __init__(self) -> None:
        self._path: str | None = None
        """The path that the server has answered."""
        self._windows: dict[str, int] = {}

    @property
    def found(self) -> bool:
        return self._path is not None

    def of(self, model: str) -> int | None:
        """The last known window, also of a model that has been unloaded since."""
        return next(
            (self._windows[name] for name in (model, f"{model}:latest", ANY_MODEL) if name in self._windows), None
        )

    async def read(self, client: "Client") -> None:
        for path in [self._path] if self._path else _APIS:
            with suppress(StatusError, Unreachable, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
                async with asyncio.timeout(SECONDS):
                    windows = _APIS[path](await client.local_api(path))
                self._windows |= {name: size for name, size in windows.items() if isinstance(size, int) and size > 0}
                self._path = path
                return
