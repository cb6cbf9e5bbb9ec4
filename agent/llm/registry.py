"""Looks up models by the names that the config and people use: `UPSTREAM/MODEL`, or an alias."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.llm.base import Model
from agent.llm.demo_model import DemoModel
from agent.llm.fallback_model import FallbackModel
from agent.llm.provider_model import ProviderModel
from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.upstream import Upstream

DEMO = "demo"
"""The name of `DemoModel`, which needs no upstream."""


def list_aliases(upstreams: Mapping[str, UpstreamSettings]) -> list[tuple[str, str]]:
    """Return each alias with the `UPSTREAM/MODEL` that it stands for. An alias defined twice is listed twice."""
    return [
        (alias, f"{upstream}/{model}")
        for upstream, settings in upstreams.items()
        for model, configured in settings.models.items()
        for alias in configured.aliases
    ]


@dataclass(frozen=True)
class ModelRegistry:
    """Holds the upstreams, and makes the model object for a name.

    Each `ProviderModel` is made once, so that what it learns about its server benefits every agent.
    """

    upstreams: Mapping[str, Upstream] = field(default_factory=dict)
    _models: dict[str, ProviderModel] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, str]:
        """The `UPSTREAM/MODEL` of each alias."""
        return dict(list_aliases({name: upstream.settings for name, upstream in self.upstreams.items()}))

    @property
    def known_models(self) -> list[str]:
        """The `UPSTREAM/MODEL` of every chat model that is configured or that a server lists."""
        names = (
            f"{upstream_name}/{model}"
            for upstream_name, upstream in self.upstreams.items()
            for model in (*upstream.settings.models, *upstream.in_use, *upstream.listed)
            if "embed" not in model
        )
        return list(dict.fromkeys(names))

    def full_name(self, name: str) -> str:
        """Resolve an alias to `UPSTREAM/MODEL`. Any other name is returned as it is."""
        return name if "/" in name else self.aliases.get(name, name)

    def provider_model(self, name: str) -> ProviderModel:
        """Return the single model of this name, without retries or fallbacks."""
        name = self.full_name(name)
        if name not in self._models:
            upstream, _, model = name.partition("/")
            self._models[name] = ProviderModel(self.upstreams[upstream], model)
        return self._models[name]

    def with_fallbacks(self, names: Sequence[str]) -> Model:
        """Return a model that asks the first of these models, and falls back to the others in order."""
        if names[0] == DEMO:
            return DemoModel()
        return FallbackModel(list(dict.fromkeys(map(self.provider_model, names))))
