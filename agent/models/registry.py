"""Looks up models by the names that the config and people use: `UPSTREAM/MODEL`, or an alias."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.models.contract import Model
from agent.models.demo import DemoModel
from agent.models.retrying import Retrying
from agent.models.served import ServedModel
from agent.models.settings import UpstreamSettings
from agent.models.upstream import Upstream

DEMO = "demo"
"""The name of `DemoModel`, which needs no upstream."""


def aliases_in(upstreams: Mapping[str, UpstreamSettings]) -> list[tuple[str, str]]:
    """Return each alias with the `UPSTREAM/MODEL` that it stands for. An alias defined twice is listed twice."""
    return [
        (alias, f"{upstream}/{model}")
        for upstream, settings in upstreams.items()
        for model, configured in settings.models.items()
        for alias in configured.aliases
    ]


@dataclass(frozen=True)
class Registry:
    """Holds the upstreams, and makes the model object for a name.

    Each `ProviderModel` is made once, so that what it learns about its server benefits every agent.
    """

    upstreams: Mapping[str, Upstream] = field(default_factory=dict)
    _models: dict[str, ServedModel] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, str]:
        """The `UPSTREAM/MODEL` of each alias."""
        return dict(aliases_in({name: upstream.settings for name, upstream in self.upstreams.items()}))

    @property
    def known(self) -> list[str]:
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

    def served(self, name: str) -> ServedModel:
        """Return the single model of this name, without retries or fallbacks."""
        name = self.full_name(name)
        if name not in self._models:
            upstream, _, model = name.partition("/")
            self._models[name] = ServedModel(self.upstreams[upstream], model)
        return self._models[name]

    def chain(self, names: Sequence[str]) -> Model:
        """Return a model that asks the first of these models, and falls back to the others in order."""
        if names[0] == DEMO:
            return DemoModel()
        return Retrying(list(dict.fromkeys(map(self.served, names))))
