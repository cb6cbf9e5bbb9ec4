"""The SDK's client, set up the same for every connection."""

from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any

from mcp import Client
from mcp.client.session import ElicitationFnT, MessageHandlerFnT
from mcp_types import Implementation

from agent.mcp.screening import screen

_US = Implementation(name="threadhand", version=version("threadhand"))


def client_on(
    way: AbstractAsyncContextManager[Any], elicit: ElicitationFnT, hear: MessageHandlerFnT | None = None
) -> Client:
    """Lists are never cached, and a result that misfits its schema is still a result: its call has run."""
    return Client(
        way,
        client_info=_US,
        cache=None,
        validate_tool_results=False,
        elicitation_callback=elicit,
        message_handler=hear,
        middleware=[screen],
    )
