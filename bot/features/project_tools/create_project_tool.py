"""The `create_project` tool, which makes a project from chat."""

from typing import Annotated

from pydantic import Field

from agent.permissions import audiences
from agent.projects.registry import ProjectRegistry
from agent.projects.settings import EVERYONE, NO_PROJECT
from agent.tools.base import ApprovalReason, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import escape_markdown
from bot.features.project_tools import store
from storage.queries import projects as stored_projects
from storage.queries import prompts, sessions


def create_project_tool(projects: ProjectRegistry) -> Tool:
    """Build the tool. Every call needs a person's approval, whatever the rules allow."""

    def caution(context: TransactionContext, name: str, for_everyone: bool) -> ApprovalReason:
        who = "everyone" if for_everyone else f"{escape_markdown(context.turn.requester.name)} alone"
        return ApprovalReason(f"This makes a lasting folder on the server for {who}, and moves this session there.")

    @tool(read_only=False, opt_in=True, attended=True, caution=caution)
    def create_project(
        context: TransactionContext,
        name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")],
        for_everyone: bool = False,
    ) -> str:
        """Make a new, empty project, and work in it from now on."""
        conn = context.writer.conn
        session = context.writer.session
        if session.parent_id:
            raise ToolError("Only the agent that people talk to can make a project.")
        users = EVERYONE if for_everyone else (context.turn.requester.id,)
        # A project that was removed from the config may have left memories. A new project must not inherit them.
        has_memories = store.has_memories(conn, audiences.project_audience(name))
        if (
            name == NO_PROJECT
            or name in projects.configured
            or has_memories
            or not stored_projects.add(conn, name, users)
        ):
            raise ToolError(f"The name {name} is taken.")
        sessions.change(conn, session.id, project=name)
        prompts.revoke_grants(conn, session.family)
        return f"You now work in the project {name}. In another thread, people choose it with `!project {name}`."

    return create_project
