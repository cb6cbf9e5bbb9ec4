"""The MCP gateway: serves an agent as the tools of an MCP server.

It keeps no MCP session, so any replica can take any request. Clients see the names and docstrings of the four tool
functions, and the titles and field docstrings of their argument and result models.
"""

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

from agent.util.formatting import paragraphs
from bot.features.gateways import asgi
from bot.features.gateways.base import (
    HttpErrorDetails,
    ProtocolGateway,
    agent_description,
    as_json_rpc_error,
    choose_agent,
)
from bot.features.gateways.request_status import GatewayRequest, GatewayRequestStatus, State
from bot.features.gateways.service import GatewayService
from bot.web.api.operations import ApiContext
from bot.web.api.schemas import ApiModel, ApiRequestModel
from bot.web.errors import as_json_errors, validation_error
from storage.schema.columns import new_id

_VERSION = version("threadhand")
WAIT_SECONDS = 45.0
"""How long a tool waits for the agent before it returns.

Many clients give a call one minute, and a model whose call has timed out tends to make it again.
"""


class TextArguments(ApiRequestModel):
    """The arguments of a tool that sends text to the agent."""

    text: str
    key: str = Field(default="", max_length=200)
    """Any unique string. If the call is made again with the same one, it has no second effect."""


class AskArguments(TextArguments, title="Ask"):
    """The arguments of `ask`."""

    conversation: str = ""
    """From an earlier result, to go on with what was said there. Leave it out to begin afresh."""


class RequestArguments(ApiRequestModel, title="Which"):
    """The arguments of `check` and `stop`."""

    request: str
    """From an earlier result."""


class AnswerArguments(TextArguments, RequestArguments, title="Answer"):
    """The arguments of `answer`."""


class GatewayToolResult(ApiModel, title="Outcome"):
    """The result of every tool of the MCP gateway."""

    state: State
    text: str
    """The answer in Markdown, or why there is none so far."""
    request: str
    conversation: str


async def ask(service: GatewayService, arguments: AskArguments) -> GatewayToolResult:
    """Ask the agent a question, or have it do something. It may use its own tools, and ask people for approval."""
    request = service.request_for(arguments.conversation, arguments.key or new_id())
    await service.ask(request, arguments.text)
    return _to_result(service, request, await service.wait(request, WAIT_SECONDS))


async def answer(service: GatewayService, arguments: AnswerArguments) -> GatewayToolResult:
    """Answer a question that the agent has asked about a request. This approves nothing."""
    request = service.parse_request_id(arguments.request)
    await service.answer(request, arguments.key or new_id(), arguments.text)
    return _to_result(service, request, await service.wait(request, WAIT_SECONDS))


async def check(service: GatewayService, arguments: RequestArguments) -> GatewayToolResult:
    """Get the result of a request that had not finished. It waits a while for one."""
    request = service.parse_request_id(arguments.request)
    status = await service.wait(request, WAIT_SECONDS, lambda status: status.question)
    return _to_result(service, request, status)


async def stop(service: GatewayService, arguments: RequestArguments) -> GatewayToolResult:
    """Stop the work on a request. What has been done stays done."""
    request = service.parse_request_id(arguments.request)
    return _to_result(service, request, await service.stop(request))


_TOOLS: dict[str, Callable[[GatewayService, Any], Awaitable[GatewayToolResult]]] = {
    function.__name__: function for function in (ask, answer, check, stop)
}
_ARGUMENT_MODELS: dict[str, type[ApiRequestModel]] = {
    name: get_type_hints(function)["arguments"] for name, function in _TOOLS.items()
}


def _to_result(service: GatewayService, request: GatewayRequest, status: GatewayRequestStatus) -> GatewayToolResult:
    if status.question:
        text = paragraphs(
            service.describe_prompts(status), "The agent waits for an answer to this. Give it with the tool `answer`."
        )
    elif status.prompts:
        text = paragraphs(
            service.describe_prompts(status),
            "Tell your user. Once a person has decided, use `check`. Do not ask again.",
        )
    elif status.state.is_final:
        text = paragraphs(status.text, status.cut)
    else:
        text = paragraphs(status.delay_notice, "It is not done yet. Use `check`. Do not ask again.")
    return GatewayToolResult(state=status.state, text=text, request=request.id, conversation=request.conversation)


def _output_schema() -> dict[str, Any]:
    schema = GatewayToolResult.model_json_schema()
    del schema["$defs"]["State"]["description"]  # That docstring is written for developers, not for clients.
    return schema


def _build_server(service: GatewayService) -> Server[Any]:
    description = agent_description(service.ctx, service.agent)

    async def list_tools(*_: object) -> mcp.ListToolsResult:
        tools = [
            mcp.Tool(
                name=name,
                description=paragraphs(function.__doc__ or "", f"The agent: {description}" if function is ask else ""),
                input_schema=_ARGUMENT_MODELS[name].model_json_schema(),
                output_schema=_output_schema(),
                annotations=mcp.ToolAnnotations(read_only_hint=function is check),
            )
            for name, function in _TOOLS.items()
        ]
        return mcp.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        if call.name not in _TOOLS:
            raise MCPError(mcp.INVALID_PARAMS, f"There is no such tool. The tools are: {', '.join(_TOOLS)}.")
        try:
            with as_json_errors():
                result = await _TOOLS[call.name](service, _validate_arguments(call))
        except web.HTTPError as raised:
            return mcp.CallToolResult(
                content=[mcp.TextContent(text=HttpErrorDetails.from_error(raised).message)], is_error=True
            )
        # Some clients show their model only the content, so the ids are repeated there.
        ids = result.model_dump_json(exclude={"text"})
        return mcp.CallToolResult(
            content=[mcp.TextContent(text=result.text), mcp.TextContent(text=ids)],
            structured_content=result.model_dump(mode="json"),
            is_error=result.state in (State.FAILED, State.REFUSED),
        )

    return Server(
        "threadhand", version=_VERSION, instructions=description, on_list_tools=list_tools, on_call_tool=call_tool
    )


def _validate_arguments(call: mcp.CallToolRequestParams) -> ApiRequestModel:
    try:
        return _ARGUMENT_MODELS[call.name].model_validate(call.arguments or {})
    except ValidationError as failure:
        raise validation_error(failure, "arguments") from None


async def _serve(ctx: ApiContext) -> web.StreamResponse:
    service = GatewayService(ctx, "mcp", choose_agent(ctx, ctx.path_parameters.get("agent")))
    transport = StreamableHTTPSessionManager(_build_server(service), stateless=True)

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        async with transport.run():
            await transport.handle_request(scope, receive, send)

    return await asgi.run_asgi(application, ctx.request)


GATEWAY = ProtocolGateway({("POST", "/mcp"): _serve, ("POST", "/mcp/{agent}"): _serve}, as_json_rpc_error)
