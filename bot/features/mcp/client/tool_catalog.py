"""Lists what an MCP server offers, and converts it to the agent's `Tool` objects."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types
from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

from agent.tools.base import Caller, Tool, ToolOutput
from agent.util.formatting import one_line
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.client.result_sanitizer import LEFT_OUT_KEY
from bot.features.mcp.settings import McpSettings

MAX_PAGES = 100
"""The most pages of a server's tool list that are read."""
_READ_RESOURCE = "read_resource"
_READ_RESOURCE_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}}

InvokeTool = Callable[[str | None, dict[str, Any], Caller], Awaitable[ToolOutput]]
"""Calls a tool on the server. The first argument is the server's own name for it, or None to read a resource."""


class McpToolCatalog(BaseModel, frozen=True):
    """The tools that an MCP server lists, and whether it also has resources."""

    tools: list[mcp_types.Tool] = []
    resources: bool = False
    left_out: tuple[str, ...] = ()
    """The tools that cannot be offered, each with the reason in brackets."""


async def fetch_catalog(client: Client, redact: SecretRedactor) -> McpToolCatalog:
    """Ask a connected server for its tools, and find out whether it has resources."""
    capabilities = client.server_capabilities
    only_resources = capabilities.resources and not capabilities.tools
    tools, left_out = ([], []) if only_resources else await _list_tools(client, redact)
    return McpToolCatalog(tools=tools, resources=await _has_resources(client), left_out=tuple(dict.fromkeys(left_out)))


async def _list_tools(client: Client, redact: SecretRedactor) -> tuple[list[mcp_types.Tool], list[str]]:
    """Read all pages of the tool list. Return the usable tools, and a description of each that was left out."""
    tools: dict[str, mcp_types.Tool] = {}
    left_out: list[str] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: _without_secrets(tool, redact) for tool in page.tools}
        malformed = (page.meta or {}).get(LEFT_OUT_KEY, ())
        left_out += [f"{one_line(redact(name), 80)} ({one_line(redact(reason), 160)})" for name, reason in malformed]
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    if len(cursors) > MAX_PAGES:
        left_out.append(f"the rest of its list (it has over {MAX_PAGES} pages)")
    return list(tools.values()), left_out


async def _has_resources(client: Client) -> bool:
    """Return whether the server lists any resource. Many declare the capability only because their SDK does."""
    if not client.server_capabilities.resources:
        return False
    with suppress(MCPError, ValidationError):
        if (await client.list_resources()).resources:
            return True
        return bool((await client.list_resource_templates()).resource_templates)
    return False


def _without_secrets(tool: mcp_types.Tool, redact: SecretRedactor) -> mcp_types.Tool:
    """Remove secrets from the description and schema, which the model reads. A server may quote its own URL there."""
    return tool.model_copy(
        update={key: redact.redact_json(getattr(tool, key)) for key in ("description", "input_schema")}
    )


def build_tools(catalog: McpToolCatalog, server: str, settings: McpSettings, call: InvokeTool) -> list[Tool]:
    """Return one `Tool` for each tool in the catalog, and one for reading resources if the server has any."""

    def build(name: str, description: str, schema: dict[str, Any], target: str | None, *, read_only: bool) -> Tool:
        return Tool(
            name=qualified_tool_name(server, name),
            description=description,
            parameters=schema,
            read_only=read_only and not settings.untrusted,
            run=partial(call, target),
            timeout=settings.timeout,
        )

    tools = []
    for tool in catalog.tools:
        read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        tools.append(build(tool.name, tool.description or "", tool.input_schema, tool.name, read_only=read_only))
    if catalog.resources and all(tool.name != _READ_RESOURCE for tool in catalog.tools):
        description = f"Read a resource of {server}, or with no uri list them."
        tools.append(build(_READ_RESOURCE, description, _READ_RESOURCE_SCHEMA, None, read_only=True))
    return tools


def qualified_tool_name(server: str, tool: str) -> str:
    """Return the name under which the model sees a tool: SERVER__TOOL.

    If model servers would reject that name, it is cleaned up and gets a hash that keeps it unique.
    """
    name = f"{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return name if safe == name else f"{safe[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
