"""The official clients of each front, signed in as one person."""

import ssl
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from uuid import uuid4

import aiohttp
import httpx
import httpx2
import mcp
import openai
import pytest
from a2a import types as a2a
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import TaskState
from mcp.client.streamable_http import streamable_http_client

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from storage.queries import logins
from storage.records import Person
from tests.support.api_client import ACCESS, OPERATOR_TOKEN, ApiClient

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Never used. Without one, each client would spend a while on loading certificates."""


@dataclass
class GatewayClients:
    """Makes a client of each protocol that uses one person's token."""

    stack: AsyncExitStack
    url: str
    token: str
    api: ApiClient

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}

    async def openai(self, hooks=None, **options):
        http = openai.DefaultAsyncHttpxClient(verify=TLS, event_hooks=hooks)
        client = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=self.token, http_client=http, **options)
        return await self.stack.enter_async_context(client)

    async def a2a(self, path="", *, streaming=False, version=None):
        http = await self.stack.enter_async_context(httpx.AsyncClient(headers=self.headers, verify=TLS, timeout=60))
        agent = self.url + path
        if version:
            agent = await A2ACardResolver(http, agent).get_agent_card()
            agent.supported_interfaces.remove(
                next(each for each in agent.supported_interfaces if each.protocol_version != version)
            )
        return await create_client(agent, ClientConfig(httpx_client=http, streaming=streaming))

    @asynccontextmanager
    async def mcp(self, path="/mcp", **options):
        async with (
            httpx2.AsyncClient(headers=self.headers, verify=TLS, timeout=60) as http,
            mcp.Client(streamable_http_client(self.url + path, http_client=http), **options) as client,
        ):
            yield client

    async def approve(self):
        [prompt] = await self.api.items("/prompts")
        await self.api.post(f"/prompts/{prompt['id']}/decision", choice="approve")


@asynccontextmanager
async def gateway_clients(app, fronts=("a2a", "openai", "mcp")):
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(
            serve_http(app, HttpSettings(port=0, api_token=OPERATOR_TOKEN, fronts=fronts))
        )
        url, http = f"http://127.0.0.1:{port}", await stack.enter_async_context(aiohttp.ClientSession())
        tokens = {"operator": OPERATOR_TOKEN, "nobody": "th_wrong"}
        for name in ("Ana", "Ben", "Boss"):
            person = Person(f"slack:U{name.upper()}", name)
            tokens[name.lower()] = await app.db.write(logins.new_token, person, "", time.time(), 600)
        made = {
            name: GatewayClients(stack, url, each, ApiClient(http, f"{url}/api/v1", each))
            for name, each in tokens.items()
        }
        yield type("Team", (), made | {"app": app, "http": http, "url": url})


@pytest.fixture
async def front(start):
    async with AsyncExitStack() as stack:

        async def front(**sections):
            return await stack.enter_async_context(gateway_clients(await start(**{"access": ACCESS} | sections)))

        yield front


def a2a_message(*parts, id=None, at_once=False, **fields):
    parts = [a2a.Part(text=each) if isinstance(each, str) else each for each in parts]
    said = a2a.Message(message_id=id or str(uuid4()), role=a2a.Role.ROLE_USER, parts=parts, **fields)
    return a2a.SendMessageRequest(message=said, configuration={"return_immediately": at_once})


async def send(client, *parts, **fields):
    [event] = [each async for each in client.send_message(a2a_message(*parts, **fields))]
    return event.task


def user(text):
    return {"role": "user", "content": text}


async def complete(client, *messages, agent="default", **options):
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    return await client.chat.completions.create(model=agent, messages=messages, **options)


def task_state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def task_answer(task):
    return task.artifacts[0].parts[0].text


def status_text(task):
    return task.status.message.parts[0].text


def get_task(client, task):
    return client.get_task(a2a.GetTaskRequest(id=task.id))


async def call_gateway_tool(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error and result.content[0].text == result.structured_content["text"], result
    return result.structured_content


def assistant(text):
    return {"role": "assistant", "content": text}


async def completion_text(client, *messages, stream=False, each=lambda _: None, **options):
    answer, text = await complete(client, *messages, stream=stream, **options), ""
    if not stream:
        return answer.choices[0].message.content
    async for chunk in answer:
        each(text := text + (chunk.choices[0].delta.content or ""))
    return text
