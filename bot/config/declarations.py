"""What a feature tells the core about its settings, so that the core can check them without knowing the feature."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel


class FeatureConfig(BaseModel, extra="forbid", frozen=True, defer_build=True):
    """The base of a feature's part of threadhand.toml. Each field of a subclass is one top-level key or section."""


ConfigT = TypeVar("ConfigT", bound=FeatureConfig)

ReferenceKind = Literal["agent", "project", "model", "person", "place"]


@dataclass(frozen=True)
class ConfigReference:
    """A setting that names something which is defined elsewhere in the config."""

    key: str
    """The setting, as error messages show it: `jobs.standup.agent`."""
    kind: ReferenceKind
    name: str
    """The name of an agent, a project or a model, or a pattern for people or places."""


def references(key: str, kind: ReferenceKind, names: str | Sequence[str] | None) -> list[ConfigReference]:
    """Return the references of a setting that holds one name, a list of names, or nothing."""
    listed = [names] if isinstance(names, str) else names or ()
    return [ConfigReference(key, kind, name) for name in listed]


@dataclass(frozen=True, kw_only=True)
class FeatureDeclarations:
    """The facts about one feature's settings that the core needs."""

    references: Sequence[ConfigReference] = ()
    """The core checks that each exists. It also looks up the user groups and the place titles among them."""
    tool_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The tools that `group:NAME` stands for. Groups of the same name from several features are joined."""
    reserved_tool_names: Collection[str] = ()
    """The names that an operator's own tool may not have, even while the feature's tool is off."""
    external_agent_names: Collection[str] = ()
    """The agents for `invoke_agent` that the settings name. An agent that is found on disk can't take such a name."""
    senders: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The automatic senders that a pattern for people can name, by their prefix: `{"job": ["standup"]}`."""
    answer_receiving_senders: Collection[str] = ()
    """The ids of the senders outside chat who also get the answer, such as `webhook:ci`. No chat is read for them."""
    destinations: Mapping[str, str] = field(default_factory=dict)
    """The places in which the bot posts by itself, by their setting. `doctor` checks that the bot can post there."""
    free_form_values: Mapping[str, Any] = field(default_factory=dict)
    """For a section in which any text may be a credential: the values to search for credentials, by section."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The environment variables that the settings use, with their values, so that credentials among them are found."""
    public_url_sections: Collection[str] = ()
    """The sections whose URLs become links in chat, and so are never treated as credentials."""


class ConfigurableFeature(Generic[ConfigT]):
    """The half of a `Feature` that the config's loader uses. The other half is in `bot.feature_api.feature`."""

    config_model: ClassVar[type[FeatureConfig]] = FeatureConfig
    """The feature's sections of threadhand.toml."""
    template_sections: ClassVar[Collection[str]] = ()
    """The sections whose texts arrive as `ExpandedString`, which remembers the parts that came from `${VARIABLE}`."""

    @classmethod
    def declare(cls, settings: ConfigT) -> FeatureDeclarations:
        """Return what the core must know about these settings. This does no I/O, and is called often."""
        return FeatureDeclarations()


FeatureClasses = Sequence[type[ConfigurableFeature[Any]]]
