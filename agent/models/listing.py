"""Reads what servers say of their models in `/models`. Each says it differently, and most say little."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from agent.models.settings import ModelSettings, Prices

_WINDOW_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length", "max_input_tokens", "n_ctx")


def listed(body: Any) -> dict[str, ModelSettings]:
    items = body.get("data") if isinstance(body, dict) else body
    models = [each for each in items if isinstance(each, dict) and each.get("id")] if isinstance(items, list) else []
    return {str(each["id"]).removeprefix("models/"): _described(each) for each in models}


def is_local(body: Any) -> bool:
    """Whether the list is that of Ollama, LM Studio or llama.cpp."""
    items = body.get("data") if isinstance(body, dict) else None
    owners = (each.get("owned_by") for each in items if isinstance(each, dict)) if isinstance(items, list) else ()
    return any(owner in ("library", "organization_owner", "llamacpp") for owner in owners)


def _described(model: dict[str, Any]) -> ModelSettings:
    def table(key: str) -> dict[str, Any]:
        return value if isinstance(value := model.get(key), dict) else {}

    def has(values: Any, wanted: str) -> bool | None:
        return wanted in values if isinstance(values, list) else values if isinstance(values, bool) else None

    windows = ((model | table("meta")).get(key) for key in _WINDOW_KEYS)
    return ModelSettings(
        context_tokens=next((each for each in windows if isinstance(each, int) and each >= 1000), None),
        vision=has(table("architecture").get("input_modalities", table("capabilities").get("vision")), "image"),
        reasoning=has(model.get("supported_parameters", table("capabilities").get("reasoning")), "reasoning"),
        prices=_prices(table("pricing")),
    )


def _prices(pricing: dict[str, Any]) -> Prices | None:
    """OpenRouter's, which are for one token."""
    keys = {"input": "prompt", "output": "completion", "cached_input": "input_cache_read"}
    with suppress(ValueError, TypeError, ValidationError):
        return Prices(**{ours: float(pricing[theirs]) * 1e6 for ours, theirs in keys.items() if theirs in pricing})
    return None
