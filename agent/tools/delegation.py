"""The tools with which the model starts, awaits, steers and stops subagents.

They count as read-only, because they change nothing outside the bot and each call of a subagent is judged by itself.
"""

from typing import Annotated

from pydantic import Field

from agent.subagents import PARENT, WORKING, Subagents, states
from agent.tools.contract import Desk, Later, Tool, ToolError
from agent.tools.function import tool
from agent.tools.people import Text
from agent.wording import escape
from storage.records import Session

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$", description="One word.")]


def delegation_tools(subagents: Subagents) -> list[Tool]:
    def describe_start(child: Session) -> str:
        return f"Subagent {child.name} has started. Its report will come as a message; call await to wait for it."

    @tool(read_only=True)
    def spawn(desk: Desk, task: Text, name: Name = "helper") -> str:
        """Start a subagent in the background. It has your tools, and knows nothing but the task."""
        return describe_start(subagents.start(desk, name, task, with_history=False))

    @tool(read_only=True)
    def fork(desk: Desk, task: Text, name: Name = "fork") -> str:
        """Start a subagent in the background that also knows this conversation."""
        return describe_start(subagents.start(desk, name, task, with_history=True))

    @tool(read_only=True, name="await")
    def await_(desk: Desk, names: list[str] = []) -> str | Later:  # noqa: B006
        """Wait until these subagents have reported, or else all of yours."""
        own = _own_subagents(desk)
        awaited = [_find_by_name(own, name) for name in names] or list(own)
        working = ", ".join(child.name for child in awaited if own[child] == WORKING)
        if not working:
            return "They have finished, and each report is a message to you." if own else "You have no subagents."
        if desk.interrupted:
            return f"A new message came first. Still working: {working}."
        return Later(f"I am waiting for my subagents: {escape(working)}.")

    @tool(read_only=True)
    def list_subagents(desk: Desk) -> str:
        """Your subagents, and how each stands."""
        return (
            "\n".join(f"{child.name}: {state}" for child, state in _own_subagents(desk).items())
            or "You have no subagents."
        )

    @tool(read_only=True)
    def steer_subagent(desk: Desk, name: str, text: Text) -> str:
        """Send a subagent a further instruction. One that has finished goes on, and reports again."""
        subagents.steer(desk, _find_by_name(_own_subagents(desk), name), text)
        return f"{name} will read it before its next step."

    @tool(read_only=True)
    def stop_subagent(desk: Desk, name: str) -> str:
        """Stop a subagent."""
        stopped = subagents.stop(desk.outlet, _find_by_name(_own_subagents(desk), name), PARENT)
        return f"{name} is stopped." if stopped else f"{name} had finished already."

    return [spawn, fork, await_, list_subagents, steer_subagent, stop_subagent]


def _own_subagents(desk: Desk) -> dict[Session, str]:
    """Return the subagents that the calling session itself started, each with its state."""
    parent = desk.outlet.session.id
    return {child: state for child, state in states(desk.outlet.conn, parent).items() if child.parent_id == parent}


def _find_by_name(own: dict[Session, str], name: str) -> Session:
    for child in own:
        if child.name == name:
            return child
    names = ", ".join(child.name for child in own) or "none"
    raise ToolError(f"You have no subagent {name!r}. Yours are: {names}.")
