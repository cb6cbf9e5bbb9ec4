"""Reads the context windows that a local server has really loaded its models with.

The server's `/v1/models` does not say, and Ollama drops whatever is beyond the window without an error.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent.llm.errors.server_errors import HttpStatusError, ServerUnreachableError

if TYPE_CHECKING:
    from agent.llm.upstreams.openai_client import OpenAiClient

TIMEOUT_SECONDS = 5
_ANY_MODEL = ""
_MALFORMED_BODY_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


def _parse_ollama(body: Any) -> dict[str, Any]:
    return {model.get("model") or model["name"]: model.get("context_length") for model in body["models"]}


def _parse_lm_studio(body: Any) -> dict[str, Any]:
    return {model["id"]: model.get("loaded_context_length") for model in body["data"]}


def _parse_llama_cpp(body: Any) -> dict[str, Any]:
    return {_ANY_MODEL: body["default_generation_settings"]["n_ctx"]}


_PARSER_BY_PATH: dict[str, Callable[[Any], dict[str, Any]]] = {
    "/api/ps": _parse_ollama,
    "/api/v0/models": _parse_lm_studio,
    "/props": _parse_llama_cpp,
}


class LocalContextWindows:
    """The context windows of the models on one Ollama, LM Studio or llama.cpp server, from its native API."""

    def __init__(self) -> None:
        self._working_path: str | None = None
        self._windows: dict[str, int] = {}

    @property
    def is_supported(self) -> bool:
        """Whether the server has answered on one of the native APIs."""
        return self._working_path is not None

    def window_of(self, model: str) -> int | None:
        """Return the model's last known window, even if the server has unloaded the model since."""
        names = (model, f"{model}:latest", _ANY_MODEL)
        return next((self._windows[name] for name in names if name in self._windows), None)

    async def refresh(self, client: "OpenAiClient") -> None:
        """Ask the server again. Until one native API has answered, each is tried in turn. Failures are ignored."""
        paths = [self._working_path] if self._working_path else list(_PARSER_BY_PATH)
        for path in paths:
            with suppress(HttpStatusError, ServerUnreachableError, TimeoutError, *_MALFORMED_BODY_ERRORS):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    windows = _PARSER_BY_PATH[path](await client.get_native(path))
                self._windows |= {name: size for name, size in windows.items() if isinstance(size, int) and size > 0}
                self._working_path = path
                return
