"""The API operations that report on models: their usage and cost, and their capabilities."""

from datetime import datetime, time, timedelta
from typing import Literal

from aiohttp import web
from pydantic import Field

from agent.llm.registry import DEMO
from agent.llm.settings import Prices
from agent.profiles.registry import AgentRegistry
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import PUBLISH_DOCSTRING, ApiModel, NumberCursorQuery, Page, slice_page
from bot.web.errors import json_error
from storage.queries import usage


class UsageQuery(NumberCursorQuery):
    """The query of `GET /usage`: the period, whose usage, and what to group it by."""

    by: Literal["day", "person", "model"] = "day"
    days: int = Field(default=30, ge=1, le=3660)
    """Today and the days before it, in the config's time zone."""
    of: Literal["me", "everyone"] = "me"
    """Everyone's is for admins."""


class Usage(ApiModel):
    """The total model usage of one day, person or model."""

    key: str
    """The day, the person or the model."""
    calls: int
    input_tokens: int
    """With the cached ones."""
    cached_tokens: int
    output_tokens: int
    usd: float
    """For the models whose prices are known."""


class Model(ApiModel):
    """Null is for what neither the config nor the model's server says."""

    model_config = PUBLISH_DOCSTRING

    id: str
    aliases: list[str] = Field(default_factory=list)
    agents: list[str]
    """Those that have it, or may be switched to it."""
    healthy: bool = True
    context_tokens: int | None = None
    vision: bool | None = None
    reasoning: bool | None = None
    prices: Prices | None = None


async def get_usage(ctx: ApiContext, query: UsageQuery) -> Page[Usage]:
    """Sums of the calls to models."""
    services = ctx.services
    if query.of == "everyone" and not ctx.principal.admin:
        raise json_error(web.HTTPForbidden, "not_admin", "Everyone's usage is for admins.")
    person = services.directory.person_key(ctx.principal.person) if query.of == "me" else None
    now = datetime.now(services.agents.zone)
    since = datetime.combine(now.date() - timedelta(query.days - 1), time(), now.tzinfo).timestamp()
    offset = int((now.utcoffset() or timedelta()).total_seconds())
    totals = await ctx.db.read(usage.totals, since, query.by, person, offset)
    return slice_page([Usage.model_validate(total) for total in totals], query)


async def list_models(ctx: ApiContext, query: NumberCursorQuery) -> Page[Model]:
    """The models that some agent may use, and what each can do."""
    agents = ctx.services.agents
    every_agent = agents.agents.values()
    own_models = [agents.models.full_name(agent.settings.model or DEMO) for agent in every_agent]
    models = []
    for name in dict.fromkeys([*own_models, *agents.models.known_models]):
        users = [
            agent.name for agent in every_agent if name == agent.settings.model or agents.allows_model(agent, name)
        ]
        if users:
            models.append(_describe_model(agents, name, users))
    return slice_page(models, query)


def _describe_model(agents: AgentRegistry, name: str, agent_names: list[str]) -> Model:
    if name == DEMO:
        return Model(id=name, agents=agent_names)
    served = agents.models.provider_model(name)
    info = served.upstream.model_settings(served.label)
    return Model(
        id=name,
        aliases=list(info.aliases),
        agents=agent_names,
        healthy=served.healthy,
        context_tokens=served.window,
        vision=False if info.vision is None and not served.upstream.settings.vision else info.vision,
        reasoning=info.reasoning,
        prices=info.prices,
    )


OPERATIONS = [
    ApiOperation("GET", "/usage", get_usage, refusals={403: "You are no admin."}),
    ApiOperation("GET", "/models", list_models),
]
