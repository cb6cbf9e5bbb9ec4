"""The `create_project` tool, which makes a project from chat."""

from typing import Annotated

from pydantic import Field

from agent import audiences
from agent.projects.registry import Projects
from agent.projects.settings import EVERYONE, NONE
from agent.tools.contract import Caution, Desk, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape
from storage import memories, prompts, sessions
from storage import projects as stored_projects


def create_project_tool(projects: Projects) -> Tool:
    def caution(desk: Desk, name: str, for_everyone: bool) -> Caution:
        who = "everyone" if for_everyone else f"{escape(desk.turn.requester.name)} alone"
        return Caution(f"This makes a lasting folder on the server for {who}, and moves this session there.")

    @tool(read_only=False, opt_in=True, attended=True, caution=caution)
    def create_project(
        desk: Desk, name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")], for_everyone: bool = False
    ) -> str:
        """Make a new, empty project, and work in it from now on."""
        conn = desk.outlet.conn
        session = desk.outlet.session
        if session.parent_id:
            raise ToolError("Only the agent that people talk to can make a project.")
        users = EVERYONE if for_everyone else (desk.turn.requester.id,)
        # A project that was removed from the config may have left memories. A new project must not inherit them.
        taken = name == NONE or name in projects.configured or memories.latest(conn, [audiences.of_project(name)], 1)
        if taken or not stored_projects.add(conn, name, users):
            raise ToolError(f"The name {name} is taken.")
        sessions.change(conn, session.id, project=name)
        prompts.revoke_grants(conn, session.family)
        return f"You now work in the project {name}. In another thread, people choose it with `!project {name}`."

    return create_project
