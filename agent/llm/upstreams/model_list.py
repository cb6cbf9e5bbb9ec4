"""Parses the answer of `/models`. Each server describes its models differently, and most say little."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from agent.llm.settings import ModelSettings, Prices

_WINDOW_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length", "max_input_tokens", "n_ctx")
_LOCAL_OWNERS = ("library", "organization_owner", "llamacpp")
_OPENROUTER_PRICE_KEYS = {"input": "prompt", "output": "completion", "cached_input": "input_cache_read"}


def parse_model_list(body: Any) -> dict[str, ModelSettings]:
    """Return what the server says about each model, by the model's name. A malformed list gives no models."""
    models = _objects_in(body.get("data") if isinstance(body, dict) else body)
    return {str(model["id"]).removeprefix("models/"): _parse_model(model) for model in models if model.get("id")}


def is_local_server(body: Any) -> bool:
    """Whether the list of models comes from Ollama, LM Studio or llama.cpp."""
    models = _objects_in(body.get("data") if isinstance(body, dict) else None)
    return any(model.get("owned_by") in _LOCAL_OWNERS for model in models)


def _parse_model(model: dict[str, Any]) -> ModelSettings:
    fields = model | _nested(model, "meta")
    windows = (fields.get(key) for key in _WINDOW_KEYS)
    capabilities = _nested(model, "capabilities")
    return ModelSettings(
        context_tokens=next((size for size in windows if isinstance(size, int) and size >= 1000), None),
        vision=_supports(_nested(model, "architecture").get("input_modalities", capabilities.get("vision")), "image"),
        reasoning=_supports(model.get("supported_parameters", capabilities.get("reasoning")), "reasoning"),
        prices=_parse_prices(_nested(model, "pricing")),
    )


def _parse_prices(pricing: dict[str, Any]) -> Prices | None:
    """Convert OpenRouter's prices, which are for one token."""
    with suppress(ValueError, TypeError, ValidationError):
        listed = {ours: pricing[theirs] for ours, theirs in _OPENROUTER_PRICE_KEYS.items() if theirs in pricing}
        return Prices(**{key: float(price) * 1e6 for key, price in listed.items()})
    return None


def _supports(value: Any, ability: str) -> bool | None:
    """Read an ability that a server gives as a flag or as an item of a list. None means that it does not say."""
    if isinstance(value, list):
        return ability in value
    return value if isinstance(value, bool) else None


def _objects_in(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _nested(model: dict[str, Any], key: str) -> dict[str, Any]:
    value = model.get(key)
    return value if isinstance(value, dict) else {}
