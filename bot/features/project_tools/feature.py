"""Registers the tools that work in a session's folder."""

from agent.sandbox.command_slots import CommandSlots
from agent.tools.base import Tool
from bot.config.declarations import FeatureConfig, FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.project_tools.create_project_tool import create_project_tool
from bot.features.project_tools.doctor import check_shells
from bot.features.project_tools.edit_tools import file_editing_tools
from bot.features.project_tools.python_tool import python_tool
from bot.features.project_tools.read_tools import file_reading_tools
from bot.features.project_tools.shell_backends import ConfiguredShell
from bot.features.project_tools.shell_tool import shell_tool
from bot.runtime.findings import Check

_FILE_TOOLS = ("read_file", "list_files", "search_files", "share_file", "write_file", "edit_file")


class ProjectToolsFeature(Feature[FeatureConfig]):
    """The file tools, the shell, Python and `create_project`. Their sections, `[projects]` and `[shell]`, are core."""

    @classmethod
    def declare(cls, settings: FeatureConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={"folder": _FILE_TOOLS})

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        max_file_bytes = int(core.config.settings.files.max_megabytes * 1e6)
        registry.add_tools([_build_shell_tool(core)], rank=60)
        registry.add_tools(file_reading_tools(core.workdirs, core.file_reader, max_file_bytes), rank=61)
        registry.add_tools(file_editing_tools(core.workdirs), rank=62)
        registry.add_tools([python_tool(core.workdirs)], rank=100)
        registry.add_tools([create_project_tool(core.projects)], rank=120)
        registry.keep_tools_when_wrapped(["read_file", "list_files", "search_files"])

    def doctor_checks(self, settings: FeatureConfig, context: DoctorContext) -> dict[str, Check]:
        return {"shell": check_shells(context)}


def _build_shell_tool(core: CoreServices) -> Tool:
    default = ConfiguredShell(core.config.settings.shell, core.config, core.folders)
    by_project = {
        name: ConfiguredShell(project.shell, core.config, core.folders)
        for name, project in core.folders.projects.items()
        if project.shell
    }
    slots = CommandSlots(core.workdirs.locks_folder, default.settings.max_running)
    return shell_tool(core.workdirs, default, by_project, slots)
