"""Creates the MCP SDK's client, with the same options for every connection."""

from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any

from mcp import Client
from mcp.client.session import ElicitationFnT, MessageHandlerFnT
from mcp_types import Implementation

from bot.features.mcp.client.result_sanitizer import sanitize_result

_CLIENT_INFO = Implementation(name="threadhand", version=version("threadhand"))


def create_sdk_client(
    transport: AbstractAsyncContextManager[Any],
    on_elicitation: ElicitationFnT,
    on_message: MessageHandlerFnT | None = None,
) -> Client:
    """Return a client that connects over `transport` when it is entered.

    Tool lists are never cached. A result that does not fit its tool's output schema is accepted, because the call has
    already run.
    """
    return Client(
        transport,
        client_info=_CLIENT_INFO,
        cache=None,
        validate_tool_results=False,
        elicitation_callback=on_elicitation,
        message_handler=on_message,
        middleware=[sanitize_result],
    )
