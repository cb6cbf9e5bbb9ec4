"""Builds the tools that the config declares."""

from agent.declared.building import build_custom_tool
from agent.declared.scrubbing import Scrubber
from agent.files.reading import Reader
from agent.sandbox import programs
from agent.tools.contract import Tool
from bot.config import Config, StartError


def declared_tools(config: Config, reader: Reader) -> list[Tool]:
    declared = config.settings.tools
    for name, each in declared.items():
        env = {key: value.outline for key, value in each.env.items()}
        if each.command and not programs.find(each.command[0][0].outline, config.folder, env):
            raise StartError(
                f"tools.{name}.command[1]: there is no such program, or it is not executable; install it, or give "
                'its path from the config\'s folder, as in ["./deploy.sh", "first argument"]'
            )
    scrub = Scrubber(config.secrets, [variable for each in declared.values() for variable in each.variables])
    return [build_custom_tool(name, each, config.folder, scrub, reader) for name, each in declared.items()]
