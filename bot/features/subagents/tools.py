"""The tools with which the model starts, awaits, steers and stops subagents.

They count as read-only, because they change nothing outside the bot and each call of a subagent is judged by itself.
"""

from typing import Annotated

from pydantic import Field

from agent.builtin_tools.questions import NonBlankText
from agent.tools.base import PendingResult, ResultWithFacts, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown
from bot.features.subagents.service import PARENT, WORKING, SubagentService, subagent_states
from storage.records import ResultFacts, Session

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$", description="One word.")]


def subagent_tools(subagents: SubagentService) -> list[Tool]:
    def describe_start(child: Session) -> ResultWithFacts:
        text = f"Subagent {child.name} has started. Its report will come as a message; call await to wait for it."
        return ResultWithFacts(text, ResultFacts(names=(child.name,)))

    @tool(read_only=True)
    def spawn(context: TransactionContext, task: NonBlankText, name: Name = "helper") -> ResultWithFacts:
        """Start a subagent in the background. It has your tools, and knows nothing but the task."""
        return describe_start(subagents.start(context, name, task, with_history=False))

    @tool(read_only=True)
    def fork(context: TransactionContext, task: NonBlankText, name: Name = "fork") -> ResultWithFacts:
        """Start a subagent in the background that also knows this conversation."""
        return describe_start(subagents.start(context, name, task, with_history=True))

    @tool(read_only=True, name="await")
    def await_(context: TransactionContext, names: list[str] = []) -> str | PendingResult:  # noqa: B006
        """Wait until these subagents have reported, or else all of yours."""
        own = _own_subagents(context)
        awaited = [_find_by_name(own, name) for name in names] or list(own)
        working = ", ".join(child.name for child in awaited if own[child] == WORKING)
        if not working:
            return "They have finished, and each report is a message to you." if own else "You have no subagents."
        if context.interrupted:
            return f"A new message came first. Still working: {working}."
        return PendingResult(f"I am waiting for my subagents: {escape_markdown(working)}.")

    @tool(read_only=True)
    def list_subagents(context: TransactionContext) -> str:
        """Your subagents, and how each stands."""
        return (
            "\n".join(f"{child.name}: {state}" for child, state in _own_subagents(context).items())
            or "You have no subagents."
        )

    @tool(read_only=True)
    def steer_subagent(context: TransactionContext, name: str, text: NonBlankText) -> str:
        """Send a subagent a further instruction. One that has finished goes on, and reports again."""
        subagents.steer(context, _find_by_name(_own_subagents(context), name), text)
        return f"{name} will read it before its next step."

    @tool(read_only=True)
    def stop_subagent(context: TransactionContext, name: str) -> str:
        """Stop a subagent."""
        stopped = subagents.stop(context.writer, _find_by_name(_own_subagents(context), name), PARENT)
        return f"{name} is stopped." if stopped else f"{name} had finished already."

    return [spawn, fork, await_, list_subagents, steer_subagent, stop_subagent]


def _own_subagents(context: TransactionContext) -> dict[Session, str]:
    """Return the subagents that the calling session itself started, each with its state."""
    parent = context.writer.session.id
    return {
        child: state
        for child, state in subagent_states(context.writer.conn, parent).items()
        if child.parent_id == parent
    }


def _find_by_name(own: dict[Session, str], name: str) -> Session:
    for child in own:
        if child.name == name:
            return child
    names = ", ".join(child.name for child in own) or "none"
    raise ToolError(f"You have no subagent {name!r}. Yours are: {names}.")
