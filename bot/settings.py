"""The shape of threadhand.toml. Each part owns its section; the checks here are those that span two."""

from difflib import get_close_matches
from pathlib import Path
from typing import Self

from pydantic import BaseModel, SecretStr, field_validator, model_validator

from agent.mcp.settings import McpSettings, ServerName
from agent.models.settings import UpstreamSettings
from agent.permissions.directory import AccessSettings, PersonPattern
from agent.permissions.rules import Rule
from agent.settings import AgentSettings
from bot.http.settings import HttpSettings
from channels.matrix.settings import MatrixSettings
from channels.slack.settings import SlackSettings

DEMO = "demo"


class Agents(BaseModel, extra="forbid", frozen=True):
    default: AgentSettings = AgentSettings()


class Settings(BaseModel, extra="forbid", frozen=True):
    data_dir: Path = Path("data")
    database: SecretStr | None = None
    http: HttpSettings = HttpSettings()
    access: AccessSettings = AccessSettings()
    people: dict[str, tuple[PersonPattern, ...]] = {}
    roles: dict[str, tuple[PersonPattern, ...]] = {}
    upstreams: dict[str, UpstreamSettings] = {}
    agents: Agents = Agents()
    mcp: dict[ServerName, McpSettings] = {}
    rules: tuple[Rule, ...] = ()
    slack: SlackSettings | None = None
    matrix: MatrixSettings | None = None

    @field_validator("database")
    @classmethod
    def _postgres_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(
            ("postgresql://", "postgres://", "postgresql+psycopg://")
        ):
            raise ValueError('write it like "postgresql://user@host/db", or leave it out to use SQLite')
        return url

    @model_validator(mode="after")
    def _models_have_upstreams(self) -> Self:
        agent = self.agents.default
        if not agent.model and (self.upstreams or agent.fallbacks):
            example = next(iter(self.upstreams), "UPSTREAM")
            raise ValueError(f'agents.default.model: is missing; set it, as in "{example}/MODEL"')
        named = [("model", agent.model)] if agent.model and agent.model != DEMO else []
        for key, model in [*named, *(("fallbacks", fallback) for fallback in agent.fallbacks)]:
            upstream, _, name = model.partition("/")
            if not name:
                raise ValueError(f'agents.default.{key}: write {model!r} as "UPSTREAM/MODEL"')
            if upstream not in self.upstreams:
                mend = _nearest(upstream, list(self.upstreams)) or f"add [upstreams.{upstream}]"
                raise ValueError(f"agents.default.{key}: there is no upstream {upstream!r}; {mend}")
        return self

    @model_validator(mode="after")
    def _roles_exist(self) -> Self:
        uses = {"access.users": self.access.users, "access.admins": self.access.admins}
        for number, rule in enumerate(self.rules, 1):
            uses |= {f"rules[{number}].users": rule.users or (), f"rules[{number}].approvers": rule.approvers}
        for key, patterns in uses.items():
            for role in (p.removeprefix("role:") for p in patterns if p.startswith("role:")):
                if role not in self.roles:
                    mend = _nearest(role, list(self.roles)) or "add it under [roles]"
                    raise ValueError(f"{key}: there is no role {role!r}; {mend}")
        for role, members in self.roles.items():
            if any(member.startswith("role:") for member in members):
                raise ValueError(f"roles.{role}: a role can't hold another; list its people")
        return self

    @model_validator(mode="after")
    def _identities_are_one_person(self) -> Self:
        owners: dict[str, str] = {}
        for name, identities in self.people.items():
            for identity in identities:
                if identity.startswith("role:") or "*" in identity or "?" in identity:
                    raise ValueError(f"people.{name}: {identity!r} is not one identity; list each in full")
                if owners.setdefault(identity, name) != name:
                    raise ValueError(f"people.{name}: {identity!r} is also under {owners[identity]}; keep one")
        return self


def _nearest(name: str, known: list[str]) -> str | None:
    return next((f"did you mean {near!r}?" for near in get_close_matches(name, known, n=1)), None)
