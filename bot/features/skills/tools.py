"""The tool `load_skill`."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from agent.tools.base import Tool, ToolError
from agent.tools.decorator import tool
from agent.util.formatting import one_line
from bot.features.skills.loader import Skill, read_skill

LISTING_CHARS = 12_000
"""The room that the descriptions of all skills share in the tool's description."""


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    """Return the tool, whose description lists the skills. There must be at least one."""

    @tool(read_only=True)
    async def load_skill(name: str, file: str = "") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. There are: {', '.join(skills)}.")
        return await asyncio.to_thread(read_skill, skills[name], file)

    max_chars = max(LISTING_CHARS // len(skills), 100)
    rows = "\n".join(f"- {skill.name}: {one_line(skill.description, max_chars)}" for skill in skills.values())
    return replace(load_skill, description=f"Load a skill before a task that it fits, or one of its files.\n{rows}")
