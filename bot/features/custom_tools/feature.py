"""Builds the tools that the config declares."""

from agent.files.file_reader import FileReader
from agent.sandbox import programs
from agent.tools.base import Tool
from agent.util.secret_redactor import SecretRedactor
from bot.config.base import Config, StartError
from bot.features.custom_tools.tools import build_custom_tool


def build_custom_tools(config: Config, reader: FileReader) -> list[Tool]:
    declared = config.settings.tools
    for name, each in declared.items():
        env = {key: value.outline for key, value in each.env.items()}
        if each.command and not programs.find(each.command[0][0].outline, config.folder, env):
            raise StartError(
                f"tools.{name}.command[1]: there is no such program, or it is not executable; install it, or give "
                'its path from the config\'s folder, as in ["./deploy.sh", "first argument"]'
            )
    scrub = SecretRedactor(config.secrets, [variable for each in declared.values() for variable in each.variables])
    return [build_custom_tool(name, each, config.folder, scrub, reader) for name, each in declared.items()]
