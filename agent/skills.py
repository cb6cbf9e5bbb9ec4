"""Skills: folders with a SKILL.md in the Agent Skills format, which the model sees in brief and loads when it must."""

import asyncio
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import structlog
from pydantic import BaseModel

from agent.files.decoding import text_of
from agent.front_matter import split_front_matter, text_fields
from agent.permissions.resources import Guard
from agent.projects.folder import Folder
from agent.tools.contract import Tool, ToolError
from agent.tools.function import tool
from agent.wording import one_line

log = structlog.get_logger()

MAX_BYTES = 1_000_000
MOST_FILES = 100
LISTING_CHARS = 12_000
MOUNT = "/skills"
_FILE = "SKILL.md"


class SkillSettings(BaseModel, extra="forbid", frozen=True):
    paths: tuple[Path, ...] = (Path("skills"),)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Path


def find_skills(paths: Iterable[Path]) -> dict[str, Skill]:
    """One that is broken is named in the log and left out. Of two with one name, the first counts."""
    found: dict[str, Skill] = {}
    for file in (file for path in paths for file in (*path.glob(_FILE), *sorted(path.glob(f"*/{_FILE}")))):
        try:
            skill = _described(file.parent.resolve())
            if found.setdefault(skill.name, skill) != skill:
                raise ToolError(f"the name {skill.name} is taken by {found[skill.name].folder}")
        except ToolError as error:
            log.warning("a skill is left out", file=str(file), cause=str(error))
    return found


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    @tool(read_only=True)
    async def load_skill(name: str, file: str = "") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. There are: {', '.join(skills)}.")
        return await asyncio.to_thread(_loaded, skills[name], file)

    most = max(LISTING_CHARS // len(skills), 100)
    rows = "\n".join(f"- {each.name}: {one_line(each.description, most)}" for each in skills.values())
    return replace(load_skill, description=f"Load a skill before a task that it fits, or one of its files.\n{rows}")


def _described(folder: Path) -> Skill:
    front, _ = split_front_matter(_text(folder, _FILE))
    if front is None:
        raise ToolError("it must begin with a name and a description, between two lines of ---")
    fields = text_fields(front)
    # The name is also that of a folder in the sandbox, so "PDF Tools" becomes "PDF-Tools".
    name = "-".join(re.findall(r"\w+", fields.get("name") or folder.name))
    if not 0 < len(name) <= 64:
        raise ToolError("its name must have 1 to 64 letters, digits and hyphens")
    if not (description := fields.get("description")):
        raise ToolError("it has no description")
    return Skill(name, one_line(description, 1024), folder)


def _loaded(skill: Skill, file: str) -> str:
    if file not in ("", _FILE):
        return _text(skill.folder, file)
    text = _text(skill.folder, _FILE)
    with closing(Folder(skill.folder).walk(".", skipped=(".git", "node_modules"))) as entries:
        others = (each.path for each in entries if stat.S_ISREG(each.mode) and each.path != _FILE)
        listed = ", ".join(islice(others, MOST_FILES))
    files = f"\n\n[Its files, which a sandboxed shell has under {MOUNT}/{skill.name}: {listed}]" if listed else ""
    return split_front_matter(text)[1].strip() + files


def _text(folder: Path, file: str) -> str:
    data, size = Folder(folder, guard=Guard()).read(file, MAX_BYTES)
    if size > MAX_BYTES or (text := text_of(data)) is None:
        raise ToolError(f"{file} is no text of up to {MAX_BYTES:,} bytes.")
    return text
