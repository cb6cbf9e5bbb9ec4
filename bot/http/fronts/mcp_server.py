"""An agent as an MCP server's tools. There is no MCP session, so any process can take any request."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, get_type_hints

import mcp_types as mcp
from aiohttp import web
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import Field, ValidationError
from starlette.types import Receive, Scope, Send

from agent.wording import paragraphs
from bot.http.api.operations import Caller
from bot.http.api.shapes import Asked, Shape
from bot.http.errors import explained, invalid
from bot.http.fronts import asgi
from bot.http.fronts.front import Front, Refusal, agent_named, as_json_rpc, description_of
from bot.http.fronts.porter import Porter
from bot.http.fronts.standing import Exchange, Standing, State
from storage.columns import new_id

WAIT_SECONDS = 45.0
"""Many clients give a call one minute, and a model whose call has timed out tends to make it again."""


class Words(Asked):
    text: str
    key: str = Field(default="", max_length=200)
    """Any unique string. If the call is made again with the same one, it has no second effect."""


class Ask(Words):
    conversation: str = ""
    """From an earlier result, to go on with what was said there. Leave it out to begin afresh."""


class Which(Asked):
    request: str
    """From an earlier result."""


class Answer(Words, Which):
    pass


class Outcome(Shape):
    state: State
    text: str
    """The answer in Markdown, or why there is none so far."""
    request: str
    conversation: str


async def ask(porter: Porter, given: Ask) -> Outcome:
    """Ask the agent a question, or have it do something. It may use its own tools, and ask people for approval."""
    await porter.ask(exchange := porter.exchange(given.conversation, given.key or new_id()), given.text)
    return _outcome(porter, exchange, await porter.wait(exchange, WAIT_SECONDS))


async def answer(porter: Porter, given: Answer) -> Outcome:
    """Answer a question that the agent has asked about a request. This approves nothing."""
    await porter.answer(exchange := porter.named(given.request), given.key or new_id(), given.text)
    return _outcome(porter, exchange, await porter.wait(exchange, WAIT_SECONDS))


async def check(porter: Porter, given: Which) -> Outcome:
    """Get the result of a request that had not finished. It waits a while for one."""
    now = await porter.wait(exchange := porter.named(given.request), WAIT_SECONDS, lambda now: now.question)
    return _outcome(porter, exchange, now)


async def stop(porter: Porter, given: Which) -> Outcome:
    """Stop the work on a request. What has been done stays done."""
    return _outcome(porter, exchange := porter.named(given.request), await porter.stop(exchange))


_TOOLS: dict[str, Callable[[Porter, Any], Awaitable[Outcome]]] = {
    each.__name__: each for each in (ask, answer, check, stop)
}
_TAKES: dict[str, type[Asked]] = {name: get_type_hints(each)["given"] for name, each in _TOOLS.items()}


def _outcome(porter: Porter, exchange: Exchange, now: Standing) -> Outcome:
    if now.question:
        text = paragraphs(porter.asked(now), "The agent waits for an answer to this. Give it with the tool `answer`.")
    elif now.prompts:
        text = paragraphs(
            porter.asked(now), "Tell your user. Once a person has decided, use `check`. Do not ask again."
        )
    elif now.state.over:
        text = paragraphs(now.text, now.cut)
    else:
        text = paragraphs(now.delay, "It is not done yet. Use `check`. Do not ask again.")
    return Outcome(state=now.state, text=text, request=exchange.id, conversation=exchange.conversation)


def _server(porter: Porter) -> Server[Any]:
    about = description_of(porter.caller, porter.agent)

    async def list_tools(*_: object) -> mcp.ListToolsResult:
        tools = [
            mcp.Tool(
                name=name,
                description=paragraphs(each.__doc__ or "", f"The agent: {about}" if each is ask else ""),
                input_schema=_TAKES[name].model_json_schema(),
                output_schema=Outcome.model_json_schema(),
                annotations=mcp.ToolAnnotations(read_only_hint=each is check),
            )
            for name, each in _TOOLS.items()
        ]
        return mcp.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        if call.name not in _TOOLS:
            raise MCPError(mcp.INVALID_PARAMS, f"There is no such tool. The tools are: {', '.join(_TOOLS)}.")
        try:
            with explained():
                outcome = await _TOOLS[call.name](porter, _checked(call))
        except web.HTTPError as raised:
            return mcp.CallToolResult(content=[mcp.TextContent(text=Refusal.of(raised).message)], is_error=True)
        # Some clients show their model the content alone.
        ids = outcome.model_dump_json(exclude={"text"})
        return mcp.CallToolResult(
            content=[mcp.TextContent(text=outcome.text), mcp.TextContent(text=ids)],
            structured_content=outcome.model_dump(mode="json"),
            is_error=outcome.state in (State.FAILED, State.REFUSED),
        )

    return Server("threadhand", version=_VERSION, instructions=about, on_list_tools=list_tools, on_call_tool=call_tool)


def _checked(call: mcp.CallToolRequestParams) -> Asked:
    try:
        return _TAKES[call.name].model_validate(call.arguments or {})
    except ValidationError as failed:
        raise invalid(failed, "arguments") from None


async def _serve(caller: Caller) -> web.StreamResponse:
    porter = Porter(caller, "mcp", agent_named(caller, caller.in_path.get("agent")))
    transport = StreamableHTTPSessionManager(_server(porter), stateless=True)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        async with transport.run():
            await transport.handle_request(scope, receive, send)

    return await asgi.through(application, caller.request)


_VERSION = version("threadhand")
FRONT = Front({("POST", "/mcp"): _serve, ("POST", "/mcp/{agent}"): _serve}, as_json_rpc)
