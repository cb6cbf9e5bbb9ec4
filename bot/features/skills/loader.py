"""Finds and loads skills. A skill is a folder with a SKILL.md in the Agent Skills format.

The model always sees each skill's name and description, and loads the rest with `load_skill` when it needs it.
"""

import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import structlog

from agent.files.text_decoder import decode_text
from agent.matching.resources import ResourceGuard
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from agent.util.formatting import one_line
from bot.features.skills.front_matter import parse_text_fields, split_front_matter

log = structlog.get_logger()

MAX_BYTES = 1_000_000
MAX_LISTED_FILES = 100
MOUNT = "/skills"
"""The folder under which a sandboxed shell sees the skills."""
_SKILL_FILE = "SKILL.md"


@dataclass(frozen=True)
class Skill:
    """A skill that was found on disk. Its instructions are read only when the model loads it."""

    name: str
    description: str
    folder: Path


def find_skills(paths: Iterable[Path]) -> dict[str, Skill]:
    """Return the skills by name. A broken skill is logged and left out, and so is the second of two with one name."""
    skills: dict[str, Skill] = {}
    for file in _skill_files(paths):
        try:
            skill = _read_metadata(file.parent.resolve())
            if skills.setdefault(skill.name, skill) != skill:
                raise ToolError(f"the name {skill.name} is taken by {skills[skill.name].folder}")
        except ToolError as error:
            log.warning("a skill is left out", file=str(file), cause=str(error))
    return skills


def read_skill(skill: Skill, file: str) -> str:
    """Return one of the skill's files, or by default its instructions with a list of its other files."""
    if file not in ("", _SKILL_FILE):
        return _read_text(skill.folder, file)
    _, instructions = split_front_matter(_read_text(skill.folder, _SKILL_FILE))
    with closing(ConfinedFolder(skill.folder).walk(".", skipped=(".git", "node_modules"))) as entries:
        other_files = (entry.path for entry in entries if stat.S_ISREG(entry.mode) and entry.path != _SKILL_FILE)
        listed = ", ".join(islice(other_files, MAX_LISTED_FILES))
    file_list = f"\n\n[Its files, which a sandboxed shell has under {MOUNT}/{skill.name}: {listed}]" if listed else ""
    return instructions.strip() + file_list


def _skill_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each SKILL.md. A path may be a skill itself, or a folder of skills."""
    for path in paths:
        yield from path.glob(_SKILL_FILE)
        yield from sorted(path.glob(f"*/{_SKILL_FILE}"))


def _read_metadata(folder: Path) -> Skill:
    front_matter, _ = split_front_matter(_read_text(folder, _SKILL_FILE))
    if front_matter is None:
        raise ToolError("it must begin with a name and a description, between two lines of ---")
    fields = parse_text_fields(front_matter)
    # The name is also that of a folder in the sandbox, so "PDF Tools" becomes "PDF-Tools".
    name = "-".join(re.findall(r"\w+", fields.get("name") or folder.name))
    if not 0 < len(name) <= 64:
        raise ToolError("its name must have 1 to 64 letters, digits and hyphens")
    description = fields.get("description")
    if not description:
        raise ToolError("it has no description")
    return Skill(name, one_line(description, 1024), folder)


def _read_text(folder: Path, file: str) -> str:
    data, size = ConfinedFolder(folder, guard=ResourceGuard()).read(file, MAX_BYTES)
    text = decode_text(data) if size <= MAX_BYTES else None
    if text is None:
        raise ToolError(f"{file} is no text of up to {MAX_BYTES:,} bytes.")
    return text
