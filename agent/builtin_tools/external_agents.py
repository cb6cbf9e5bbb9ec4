"""The tools `list_agents` and `invoke_agent`, and the interface of the agents that features offer through them."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Protocol

from pydantic import Field

from agent.tools.base import Caller, CallPreview, Tool, ToolError, ToolOutput, TransactionContext
from agent.tools.decorator import tool
from storage.queries import calls


class ExternalAgent(Protocol):
    """An agent that is not one of the bot's own, and that the model can send a message to."""

    @property
    def is_usable(self) -> bool:
        """Whether the agent is offered at the moment."""

    @property
    def timeout_seconds(self) -> float:
        """The longest time that `invoke` can take."""

    @property
    def approval_basis(self) -> str:
        """A value that changes when the same message would go elsewhere, so that an open approval is asked again."""

    async def describe(self) -> str:
        """Return what the agent can do, for `list_agents`."""

    async def invoke(self, message: str, conversation: str, caller: Caller) -> ToolOutput:
        """Send a message and return the answer. `conversation` is empty, or comes from an earlier answer."""


def external_agent_tools(agents: Mapping[str, ExternalAgent]) -> list[Tool]:
    """Build `list_agents` and `invoke_agent` for these agents, of which there must be at least one."""

    def usable() -> dict[str, ExternalAgent]:
        return {name: agent for name, agent in agents.items() if agent.is_usable}

    def get_agent(agent: str) -> ExternalAgent:
        if agent not in usable():
            raise ToolError(f"There is no agent {agent!r}. There are: {', '.join(usable()) or 'none'}.")
        return agents[agent]

    def check(context: TransactionContext, agent: str, message: str, conversation: str) -> None:
        get_agent(agent)
        if conversation and not _is_known_conversation(context, agent, conversation):
            raise ToolError(f"This session has no such conversation with {agent}. Copy it exactly, or leave it out.")

    def preview(context: TransactionContext, agent: str, message: str, conversation: str) -> CallPreview:
        return CallPreview("", basis=get_agent(agent).approval_basis)

    @tool(read_only=True)
    async def list_agents() -> str:
        """List the other agents that invoke_agent can ask, with what each can do."""
        listed = usable()
        descriptions = await asyncio.gather(*(agent.describe() for agent in listed.values()))
        return "\n".join(f"- {name}: {text}" for name, text in zip(listed, descriptions, strict=True)) or "None."

    longest_timeout = max(agent.timeout_seconds for agent in agents.values())

    @tool(read_only=False, caution=check, preview=preview, timeout=longest_timeout)
    async def invoke_agent(
        caller: Caller,
        agent: str,
        message: Annotated[str, Field(pattern=r"\S", description="All that it needs: it sees nothing else.")],
        conversation: Annotated[str, Field(description="From its last answer, to carry on from there.")] = "",
    ) -> ToolOutput:
        return await get_agent(agent).invoke(message, conversation, caller)

    description = f"Send a message to another agent, and wait for its answer. There are: {', '.join(agents)}."
    return [list_agents, replace(invoke_agent, description=description)]


def _is_known_conversation(context: TransactionContext, agent: str, conversation: str) -> bool:
    """Whether the agent gave this session that conversation id.

    The stored results are the only record, so the check holds on every replica and after a restart.
    """
    return any(
        call.tool == "invoke_agent"
        and conversation in call.facts.names
        and json.loads(call.arguments)["agent"] == agent
        for call in calls.writes_since(context.writer.conn, context.writer.session.id, 0)
    )
