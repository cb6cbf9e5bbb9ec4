"""The API operations that report on models: their usage and cost, and their capabilities."""

from datetime import datetime, time, timedelta
from typing import Literal

from aiohttp import web
from pydantic import Field

from agent.models.registry import DEMO
from agent.models.settings import Prices
from agent.profile import Roster
from bot.http.api.operations import Caller, Operation
from bot.http.api.shapes import ByNumber, Page, Shape, sliced
from bot.http.errors import error
from storage import usage


class UsageQuery(ByNumber):
    """The query of `GET /usage`: the period, whose usage, and what to group it by."""

    by: Literal["day", "person", "model"] = "day"
    days: int = Field(default=30, ge=1, le=3660)
    """Today and the days before it, in the config's time zone."""
    of: Literal["me", "everyone"] = "me"
    """Everyone's is for admins."""


class Usage(Shape):
    key: str
    """The day, the person or the model."""
    calls: int
    input_tokens: int
    """With the cached ones."""
    cached_tokens: int
    output_tokens: int
    usd: float
    """For the models whose prices are known."""


class Model(Shape):
    """Null is for what neither the config nor the model's server says."""

    id: str
    aliases: list[str] = Field(default_factory=list)
    agents: list[str]
    """Those that have it, or may be switched to it."""
    healthy: bool = True
    context_tokens: int | None = None
    vision: bool | None = None
    reasoning: bool | None = None
    prices: Prices | None = None


async def get_usage(ctx: Caller, query: UsageQuery) -> Page[Usage]:
    """Sums of the calls to models."""
    services = ctx.services
    if query.of == "everyone" and not ctx.viewer.admin:
        raise error(web.HTTPForbidden, "not_admin", "Everyone's usage is for admins.")
    person = services.users.key(ctx.viewer.person) if query.of == "me" else None
    now = datetime.now(services.agents.zone)
    since = datetime.combine(now.date() - timedelta(query.days - 1), time(), now.tzinfo).timestamp()
    offset = int((now.utcoffset() or timedelta()).total_seconds())
    totals = await ctx.db.read(usage.sums, since, query.by, person, offset)
    return sliced([Usage.model_validate(total) for total in totals], query)


async def list_models(ctx: Caller, query: ByNumber) -> Page[Model]:
    """The models that some agent may use, and what each can do."""
    agents = ctx.services.agents
    every_agent = agents.agents.values()
    own_models = [agents.models.full_name(agent.settings.model or DEMO) for agent in every_agent]
    models = []
    for name in dict.fromkeys([*own_models, *agents.models.known]):
        users = [
            agent.name for agent in every_agent if name == agent.settings.model or agents.allows_model(agent, name)
        ]
        if users:
            models.append(_describe_model(agents, name, users))
    return sliced(models, query)


def _describe_model(agents: Roster, name: str, agent_names: list[str]) -> Model:
    if name == DEMO:
        return Model(id=name, agents=agent_names)
    served = agents.models.served(name)
    info = served.upstream.about(served.label)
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
    Operation("GET", "/usage", get_usage, refusals={403: "You are no admin."}),
    Operation("GET", "/models", list_models),
]
