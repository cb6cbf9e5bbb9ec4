"""Builds the tools that work on folders, code, the web and memory, and keeps all tools' names apart."""

import re
from collections.abc import Sequence

from agent import skills
from agent.files.reading import Reader
from agent.memory import Memory
from agent.projects.benches import Benches
from agent.projects.registry import Projects
from agent.sandbox.backends import Bubblewrap, Container, Host, Mounts
from agent.sandbox.contract import Backend
from agent.sandbox.settings import ShellSettings
from agent.sandbox.slots import CommandSlots
from agent.tools.browsing import browsing_tools
from agent.tools.chart import chart_tool
from agent.tools.contract import Tool
from agent.tools.editing import editing_tools
from agent.tools.founding import create_project_tool
from agent.tools.python import python_tool
from agent.tools.remembering import memory_tools
from agent.tools.shell import Shell, shell_tool
from agent.tools.web import web_tools
from agent.worktrees.tools import worktree_tools
from bot import extras
from bot.config import Config, StartError
from bot.folders import Folders
from storage.blobs import Blobs
from storage.database import Database


def toolkit(config: Config, folders: Folders, db: Database, reader: Reader, memory: Memory) -> list[Tool]:
    """In the order of their worth, since a small window drops the last first."""
    settings, projects = config.settings, memory.projects
    benches = benches_of(config, db, reader.blobs, projects)

    def shell(own: ShellSettings, project: str = "") -> Shell:
        return Shell(backend_of(config, folders, own, benches.borrowed(project)), own.timeout)

    of_projects = {name: shell(each.shell or settings.shell, name) for name, each in folders.projects.items()}
    return [
        *([skills.skill_tool(folders.skills)] if folders.skills else []),
        shell_tool(
            benches, shell(settings.shell), of_projects, CommandSlots(benches.locks, settings.shell.max_running)
        ),
        *browsing_tools(benches, reader, int(settings.files.max_megabytes * 1e6)),
        *editing_tools(benches),
        *(each for each in worktree_tools(benches).values() if each.projects),
        *web_tools(settings.web, reader),
        *memory_tools(db, memory),
        python_tool(benches),
        chart_tool(reader.blobs, config.real(settings.data_dir) / "cache"),
        create_project_tool(projects),
    ]


def check_names(config: Config, ours: Sequence[Tool], added: Sequence[Tool]) -> None:
    taken, settings = {each.name for each in ours} | {"browser", "list_agents", "invoke_agent"}, config.settings
    named = [(f"knowledge.{name}", tool) for name, each in settings.knowledge.items() for tool in each.tool_names(name)]
    named += [(f"tools.{name}", name) for name in settings.tools] + [("extensions", each.name) for each in added]
    for key, name in named:
        if name in taken or "__" in name or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise StartError(f"{key}: the tool name {name!r} is taken, or has more than 64 letters, digits, - and _")
        taken.add(name)


def benches_of(config: Config, db: Database, blobs: Blobs, projects: Projects) -> Benches:
    """Any two that are made of the same parts give the same folders."""
    data_dir = config.real(config.settings.data_dir)
    return Benches(db, blobs, projects, data_dir / "scratch", data_dir / "worktrees", data_dir / "locks")


def backend_of(config: Config, folders: Folders, settings: ShellSettings, more: Mounts | None = None) -> Backend:
    mounts = {f"{skills.MOUNT}/{name}": each.folder for name, each in folders.skills.items()}
    mounts |= {str(config.folder / each.expanduser()): config.real(each) for each in settings.read_only}
    mounts |= more or {}
    if settings.ssh:
        extras.require("ssh", "asyncssh", "the shell's backend ssh")
        from agent.sandbox.ssh import Ssh

        return Ssh(settings, settings.ssh, config.real(settings.ssh.key_file))
    if settings.backend == "container":
        return Container(settings, mounts, folders.blanks)
    return (
        Host(settings) if settings.backend == "host" else Bubblewrap(settings, mounts, folders.private, folders.blanks)
    )
