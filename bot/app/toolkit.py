"""Builds the tools that work on folders, code, the web and memory, and keeps all tools' names apart."""

import re
from collections.abc import Sequence

from agent.files.file_reader import FileReader
from agent.projects.registry import ProjectRegistry
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.base import ShellBackend
from agent.sandbox.command_slots import CommandSlots
from agent.sandbox.local_backends import BubblewrapBackend, ContainerBackend, HostBackend, ReadOnlyMounts
from agent.sandbox.settings import ShellSettings
from agent.tools.base import Tool
from bot.config import extras
from bot.config.base import Config, StartError
from bot.config.folder_guard import CheckedFolders
from bot.features.charts.tools import chart_tool
from bot.features.coding.tools import worktree_tools
from bot.features.memory.service import MemoryService
from bot.features.memory.tools import memory_tools
from bot.features.project_tools.create_project_tool import create_project_tool
from bot.features.project_tools.edit_tools import file_editing_tools
from bot.features.project_tools.python_tool import python_tool
from bot.features.project_tools.read_tools import file_reading_tools
from bot.features.project_tools.shell_tool import ConfiguredShell, shell_tool
from bot.features.skills import loader
from bot.features.web_tools.tools import web_tools
from storage.engine.database import Database
from storage.files.blobs import BlobStore


def toolkit(
    config: Config, folders: CheckedFolders, db: Database, reader: FileReader, memory: MemoryService
) -> list[Tool]:
    """In the order of their worth, since a small window drops the last first."""
    settings, projects = config.settings, memory.projects
    workdirs = benches_of(config, db, reader.blobs, projects)

    def shell(own: ShellSettings, project: str = "") -> ConfiguredShell:
        return ConfiguredShell(backend_of(config, folders, own, workdirs.git_mounts(project)), own.timeout)

    of_projects = {name: shell(each.shell or settings.shell, name) for name, each in folders.projects.items()}
    return [
        *([loader.skill_tool(folders.skills)] if folders.skills else []),
        shell_tool(
            workdirs, shell(settings.shell), of_projects, CommandSlots(workdirs.locks, settings.shell.max_running)
        ),
        *file_reading_tools(workdirs, reader, int(settings.files.max_megabytes * 1e6)),
        *file_editing_tools(workdirs),
        *(each for each in worktree_tools(workdirs).values() if each.projects),
        *web_tools(settings.web, reader),
        *memory_tools(db, memory),
        python_tool(workdirs),
        chart_tool(reader.blobs, config.resolve_path(settings.data_dir) / "cache"),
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


def benches_of(config: Config, db: Database, blobs: BlobStore, projects: ProjectRegistry) -> WorkdirManager:
    """Any two that are made of the same parts give the same folders."""
    data_dir = config.resolve_path(config.settings.data_dir)
    return WorkdirManager(db, blobs, projects, data_dir / "scratch", data_dir / "worktrees", data_dir / "locks")


def backend_of(
    config: Config, folders: CheckedFolders, settings: ShellSettings, more: ReadOnlyMounts | None = None
) -> ShellBackend:
    mounts = {f"{loader.MOUNT}/{name}": each.folder for name, each in folders.skills.items()}
    mounts |= {str(config.folder / each.expanduser()): config.resolve_path(each) for each in settings.read_only}
    mounts |= more or {}
    if settings.ssh:
        extras.require("ssh", "asyncssh", "the shell's backend ssh")
        from agent.sandbox.ssh_backend import SshBackend

        return SshBackend(settings, settings.ssh, config.resolve_path(settings.ssh.key_file))
    if settings.backend == "container":
        return ContainerBackend(settings, mounts, folders.blanks)
    return (
        HostBackend(settings)
        if settings.backend == "host"
        else BubblewrapBackend(settings, mounts, folders.private, folders.blanks)
    )
