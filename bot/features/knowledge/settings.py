"""The settings of a folder of documents."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, HttpUrl, field_validator

from agent.matching.patterns import PlacePattern, place_matches
from agent.permissions.directory import PersonPattern, is_glob
from bot.config.declarations import FeatureConfig
from bot.config.field_types import Name


class KnowledgeSettings(BaseModel, extra="forbid", frozen=True):
    """One folder of documents, and who may search it."""

    path: Path
    description: str = Field(default="", max_length=500)
    base_url: HttpUrl | None = None
    markdown_suffix: str | None = Field(default=None, pattern=r"^(/|\.[a-z]+)?$")
    agents: tuple[str, ...] | None = Field(default=None, min_length=1)
    places: tuple[PlacePattern, ...] | None = Field(default=None, min_length=1)
    embedding_model: str | None = None
    min_similarity: float = Field(default=0.4, gt=0, le=1)
    experts: tuple[PersonPattern, ...] = ()

    @field_validator("base_url")
    @classmethod
    def _refuse_credentials(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password):
            raise ValueError("is shown in every answer, so it can't hold a user or a password")
        return url

    @field_validator("experts")
    @classmethod
    def _refuse_wildcards(cls, experts: tuple[str, ...]) -> tuple[str, ...]:
        if glob := next(filter(is_glob, experts), None):
            raise ValueError(f"{glob!r} can't be tagged; name people, a role or a Slack user group")
        return experts

    def tool_names(self, name: str) -> tuple[str, ...]:
        """Return the name of the folder's search tool, and that of its tag tool if it has experts."""
        return (f"search_{name}", f"tag_{name}_experts") if self.experts else (f"search_{name}",)

    def serves(self, places: Sequence[str], agent: str) -> bool:
        """Whether this agent may use the folder's tools in a session that has these places."""
        return (not self.agents or agent in self.agents) and (not self.places or place_matches(places, self.places))


class KnowledgeConfig(FeatureConfig, frozen=True):
    """The `[knowledge.NAME]` sections of the config."""

    knowledge: dict[Name, KnowledgeSettings] = Field(default={})
