"""The agent without any channel: a real database and model client, tools that record, and the outbox to read."""

import asyncio
import time
from contextlib import asynccontextmanager
from unittest.mock import patch

from agent.dispatch.cluster import ClusterDispatcher
from agent.dispatch.local import LocalDispatcher
from agent.dispatch.settings import ClusterSettings
from agent.llm.fallback_model import FallbackModel
from agent.llm.provider_model import ProviderModel
from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.upstream import Upstream
from agent.permissions.approvals.decisions import DecisionChoice, DecisionService
from agent.permissions.budgets import BudgetService
from agent.permissions.directory import AccessSettings, UserDirectory
from agent.permissions.policy import Rule, ToolPolicy
from agent.profiles.registry import Agent, AgentRegistry
from agent.profiles.settings import AgentSettings
from agent.sessions.steering import SteeringService
from agent.tools.base import Caller
from agent.tools.decorator import tool
from agent.tools.toolbox import Toolbox
from agent.turn.machine import TurnMachine
from agent.turn.services import TurnServices
from storage.engine.postgres import PostgresDatabase
from storage.queries import outbox, prompts, sessions
from storage.records import InputMode, PendingMessage, Person, PostKind, Session, Thread
from tests.support.fakes.model import KEY
from tests.support.waiting import until

ANA, BEN, CY, BOSS = (Person(f"slack:U{name.upper()}", name) for name in ("Ana", "Ben", "Cy", "Boss"))
ANA_ON_MATRIX = Person("matrix:@ana:example.org", "Ana")
CALLER = Caller(Session("session", "test", "place", "", None, 0), (ANA,), 30_000, None)
DIRECTORY = UserDirectory(
    AccessSettings(admins=(BOSS.id,)), {"ana": (ANA.id, ANA_ON_MATRIX.id)}, {"oncall": (ANA.id, BEN.id, CY.id)}
)


@asynccontextmanager
async def chat_model(fake, key=KEY, name="main", model="scripted", **settings):
    upstream = Upstream(name, UpstreamSettings(**{"base_url": fake.url, "api_key": key, "api": fake.api} | settings))
    try:
        with patch("agent.llm.fallback_model.RETRY_PAUSES", (0.01, 0.01)):
            yield FallbackModel([ProviderModel(upstream, model)])
    finally:
        await upstream.close()


class Rig:
    def __init__(self, db, model):
        self.db, self.model = db, model
        self.events = []
        self.release = asyncio.Event()
        self.session = self._running = None

    async def deliver(self, prompt):
        """As a publisher does. Until then the prompt's time does not run."""
        await self.db.write(lambda conn: outbox.mark_shown(conn, outbox.get(conn, prompt.posts[0])))

    @property
    def paid(self):
        return [event.removeprefix("pay ") for event in self.events if event.startswith("pay ")]

    def _tools(self):
        async def record(event, hold):
            self.events.append(event)
            await (self.release.wait() if hold else asyncio.sleep(0))
            self.events.append(f"end {event}")

        @tool(read_only=True)
        async def look(at: str, hold: bool = False, times: int = 1) -> str:
            await record(f"look {at}", hold)
            return f"saw {at}" * times

        @tool(read_only=False)
        async def pay(to: str, hold: bool = False) -> str:
            await record(f"pay {to}", hold)
            if to == "nobody":
                raise RuntimeError("a bug, with a secret in it")
            return f"paid {to}"

        return [look, pay]

    async def start(self, *rules, sources=(), **agent):
        """Start the agent, as after a crash if it is running."""
        await self.crash()
        self.dispatcher, settings = await self._new_dispatcher(), AgentSettings(**agent)
        toolbox = Toolbox(self._tools(), sources, settings.tools)
        agents = {"default": Agent("default", settings, self.model, toolbox)}
        services = TurnServices(
            policy=ToolPolicy([Rule(**rule) for rule in rules], DIRECTORY),
            agent_registry=AgentRegistry(agents=agents),
            budgets=BudgetService(DIRECTORY),
        )
        self.machine = TurnMachine(
            db=self.db,
            dispatcher=self.dispatcher,
            blobs=None,
            current_services=lambda: services,
            draft_seconds={"test": 0.01},
        )
        self._running = asyncio.create_task(self.dispatcher.run(self.machine.advance))
        self.session = self.session or await self.new_session()

    async def _new_dispatcher(self):
        if not isinstance(self.db, PostgresDatabase):
            return LocalDispatcher(self.db, ["test"])
        dispatcher = ClusterDispatcher(self.db, ["test"], ClusterSettings())
        await dispatcher.install()
        return dispatcher

    async def crash(self):
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def new_session(self):
        self.session = (await self.db.write(sessions.create, Thread("test", "place"), time.time())).id
        return self.session

    async def say(self, text, by=ANA, mode=InputMode.PLAIN):
        await self.db.write(
            SteeringService(self.dispatcher).submit, self.session, PendingMessage(0, by, text, mode, time.time())
        )

    async def stop(self, by=ANA):
        return await self.db.write(SteeringService(self.dispatcher).stop, self.session, by)

    async def decide(self, prompt, by=ANA, choice=DecisionChoice.APPROVE, reason="", now=None):
        decide = DecisionService(DIRECTORY, self.dispatcher).decide
        return await self.db.write(decide, prompt.id, by, choice, reason, now or time.time())

    async def settled(self):
        async def idle():
            return not (await self.db.read(sessions.due, ["test"], time.time()))[0]

        await until(idle)

    async def ask(self, text="go", **options):
        await self.say(text, **options)
        await self.settled()

    async def prompts(self):
        await self.settled()
        return await self.db.read(prompts.open_in, self.session)

    async def posts(self, kind=PostKind.REPLY):
        return [post.content for post in await self.db.read(outbox.of_session, self.session, 100) if post.kind is kind]

    async def replies(self):
        await self.settled()
        return [content.text for content in await self.posts()]

    async def outcomes(self):
        await self.settled()
        return [content.footer for content in await self.posts(PostKind.PROMPT)]
