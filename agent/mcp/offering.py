"""What an MCP server offers, as our tools."""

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

from agent.declared.scrubbing import Scrubber
from agent.mcp.screening import LEFT_OUT
from agent.mcp.settings import McpSettings
from agent.tools.contract import Caller, Output, Tool
from agent.wording import one_line

MAX_PAGES = 100
_READ_RESOURCE = "read_resource"
_URI = {"type": "object", "properties": {"uri": {"type": "string"}}}

Invoke = Callable[[str | None, dict[str, Any], Caller], Awaitable[Output]]
"""Takes the server's own name for a tool, or None to read a resource."""


class Offer(BaseModel, frozen=True):
    tools: list[mcp_types.Tool] = []
    resources: bool = False
    left_out: tuple[str, ...] = ()
    """Each tool that can't be offered, with the reason in brackets."""


async def ask_for_offer(client: Client, scrub: Scrubber) -> Offer:
    listed: dict[str, mcp_types.Tool] = {}
    left_out: list[str] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES and (client.server_capabilities.tools or not client.server_capabilities.resources):
        page = await client.list_tools(cursor=cursors[-1])
        listed |= {each.name: _scrubbed(each, scrub) for each in page.tools}
        malformed = (page.meta or {}).get(LEFT_OUT, ())
        left_out += [f"{one_line(scrub(name), 80)} ({one_line(scrub(why), 160)})" for name, why in malformed]
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    if len(cursors) > MAX_PAGES:
        left_out.append(f"the rest of its list (it has over {MAX_PAGES} pages)")
    resources = False
    if client.server_capabilities.resources:
        with suppress(MCPError, ValidationError):  # Many claim to have them only because their SDK does.
            resources = bool(
                (await client.list_resources()).resources or (await client.list_resource_templates()).resource_templates
            )
    return Offer(tools=list(listed.values()), resources=resources, left_out=tuple(dict.fromkeys(left_out)))


def _scrubbed(tool: mcp_types.Tool, scrub: Scrubber) -> mcp_types.Tool:
    """The model reads a tool's description and schema, in which a server may quote its own address."""
    return tool.model_copy(update={key: scrub.within(getattr(tool, key)) for key in ("description", "input_schema")})


def tools_of(offer: Offer, server: str, settings: McpSettings, call: Invoke) -> list[Tool]:
    def made(name: str, description: str, schema: dict[str, Any], hint: object, target: str | None) -> Tool:
        read_only = bool(hint) and not settings.untrusted
        return Tool(alias(server, name), description, schema, read_only, partial(call, target), settings.timeout)

    tools = [
        made(t.name, t.description or "", t.input_schema, t.annotations and t.annotations.read_only_hint, t.name)
        for t in offer.tools
    ]
    if offer.resources and all(each.name != _READ_RESOURCE for each in offer.tools):
        tools.append(made(_READ_RESOURCE, f"Read a resource of {server}, or with no uri list them.", _URI, True, None))
    return tools


def alias(server: str, tool: str) -> str:
    """SERVER__TOOL. A name that model servers would refuse is mended, and kept distinct by a hash."""
    name = f"{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return name if safe == name else f"{safe[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
