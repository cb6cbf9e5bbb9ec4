"""An agent on a2a-sdk's own server, on loopback. The first word of a message says what it does."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

from tests.support.waiting import until


@dataclass
class Travel(AgentExecutor):
    url: str = ""
    card: AgentCard = None
    heard: list = field(default_factory=list)
    """Each message's text, context and task."""
    cancelled: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    """Each one's method and headers."""
    instead: dict = field(default_factory=dict)
    """ASGI applications that answer in its place, by the number of the request."""
    may_begin: asyncio.Event = field(default_factory=asyncio.Event)
    may_end: asyncio.Event = field(default_factory=asyncio.Event)

    async def execute(self, context, queue):
        text = context.get_user_input()
        self.heard.append((text, context.context_id, context.task_id))
        word, _, rest = text.partition(" ")
        if word == "say":
            return await queue.enqueue_event(new_text_message(rest, context_id=context.context_id))
        if word == "dawdle":
            await self.may_begin.wait()
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work()
        endings = {"ask": task.requires_input, "fail": task.failed, "decline": task.reject}
        if word in endings:
            return await endings[word](task.new_agent_message([Part(text=rest)]))
        if word in ("work", "dawdle"):
            await self.may_end.wait()
        parts = {
            "flood": [Part(text="x" * 5_000_001)] if word == "flood" else [],
            "files": [
                new_data_part({"seat": "é1"}),
                Part(url=f"{self.url}/ticket.pdf"),
                Part(raw=b"Gate 9", filename="../gate.txt"),
                Part(raw=rest.encode(), filename="token.txt"),
            ],
        }
        await task.add_artifact(parts.get(word, [Part(text="Booked: "), Part(text=text)]))
        return await task.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def travel_agent(binding="JSONRPC", version="1.0"):
    listener = socket.create_server(("127.0.0.1", 0))
    agent = Travel(f"http://127.0.0.1:{listener.getsockname()[1]}")
    agent.card = AgentCard(
        name="Travel",
        description="Books trips.",
        skills=[AgentSkill(id="trains", name="Trains", description="Finds\na seat.")],
        supported_interfaces=[
            AgentInterface(url=f"{agent.url}/a2a", protocol_binding=binding, protocol_version=version)
        ],
    )
    handler, old = DefaultRequestHandler(agent, InMemoryTaskStore(), agent.card), version == "0.3"
    if binding == "JSONRPC":
        routes = create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=old)
    else:
        routes = create_rest_routes(handler, enable_v0_3_compat=old, path_prefix="/a2a")
    app = Starlette(routes=[*create_agent_card_routes(agent.card), *routes])

    async def front(scope, receive, send):
        agent.requests.append((scope["method"], dict(scope["headers"])))
        await agent.instead.get(len(agent.requests), app)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(front, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    server.capture_signals = nullcontext
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await until(lambda: server.started)
        yield agent
    finally:
        agent.may_begin.set()
        agent.may_end.set()
        server.should_exit = True
        await serving
        await handler.aclose()
