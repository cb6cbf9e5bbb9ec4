"""The built-in tools for subagents. They change nothing outside, and each call of a subagent is judged by itself."""

from typing import Annotated

from pydantic import Field

from agent.subagents import PARENT, Subagents, states
from agent.tools.contract import Desk, Later, Tool, ToolError
from agent.tools.function import tool
from agent.tools.people import Text
from agent.wording import escape
from storage.records import Session

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$", description="One word.")]


def delegation_tools(subagents: Subagents) -> list[Tool]:
    def started(child: Session) -> str:
        return f"Subagent {child.name} has started. Its report will come as a message; call await to wait for it."

    @tool(read_only=True)
    def spawn(desk: Desk, task: Text, name: Name = "helper") -> str:
        """Start a subagent in the background. It has your tools, and knows nothing but the task."""
        return started(subagents.start(desk, name, task, with_history=False))

    @tool(read_only=True)
    def fork(desk: Desk, task: Text, name: Name = "fork") -> str:
        """Start a subagent in the background that also knows this conversation."""
        return started(subagents.start(desk, name, task, with_history=True))

    @tool(read_only=True, name="await")
    def await_(desk: Desk, names: list[str] = []) -> str | Later:  # noqa: B006
        """Wait until these subagents have reported, or else all of yours."""
        own = _own(desk)
        awaited = [_named(own, name) for name in names] or list(own)
        working = ", ".join(child.name for child in awaited if own[child] == "working")
        if not working:
            return "They have finished, and each report is a message to you." if own else "You have no subagents."
        if desk.interrupted:
            return f"A new message came first. Still working: {working}."
        return Later(f"I am waiting for my subagents: {escape(working)}.")

    @tool(read_only=True)
    def list_subagents(desk: Desk) -> str:
        """Your subagents, and how each stands."""
        return "\n".join(f"{child.name}: {state}" for child, state in _own(desk).items()) or "You have no subagents."

    @tool(read_only=True)
    def steer_subagent(desk: Desk, name: str, text: Text) -> str:
        """Send a subagent a further instruction. One that has finished goes on, and reports again."""
        subagents.steer(desk, _named(_own(desk), name), text)
        return f"{name} will read it before its next step."

    @tool(read_only=True)
    def stop_subagent(desk: Desk, name: str) -> str:
        """Stop a subagent."""
        stopped = subagents.stop(desk.outlet, _named(_own(desk), name), PARENT)
        return f"{name} is stopped." if stopped else f"{name} had finished already."

    return [spawn, fork, await_, list_subagents, steer_subagent, stop_subagent]


def _own(desk: Desk) -> dict[Session, str]:
    parent = desk.outlet.session.id
    return {child: state for child, state in states(desk.outlet.conn, parent).items() if child.parent_id == parent}


def _named(own: dict[Session, str], name: str) -> Session:
    if not (found := next((child for child in own if child.name == name), None)):
        raise ToolError(f"You have no subagent {name!r}. Yours are: {', '.join(c.name for c in own) or 'none'}.")
    return found
