"""Plans an import against the files on disk, and writes it: servers to the config, secrets to the .env beside it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bot.config.dotenv_file import append_variables, parse_variables
from bot.config.file_editor import errors_naming, read, read_if_exists, write
from bot.features.mcp.importer.config_text import append_tables, configured_servers
from bot.features.mcp.importer.planner import McpImportPlan, plan_import


@dataclass(frozen=True)
class McpConfigChange:
    """An import that is planned and ready to be written to one config file."""

    plan: McpImportPlan
    config: Path
    known_variables: Mapping[str, str]
    """The variables that are already set, in the environment or in a .env file."""

    @property
    def dotenv(self) -> Path:
        return self.config.parent / ".env"

    def write(self) -> None:
        with errors_naming(self.config):
            mark, text = read_if_exists(self.config)
            text = append_tables(text, self.plan.tables)
        # Write the secrets first. A config that names an unset variable would keep the bot from starting.
        if self.plan.secrets:
            with errors_naming(self.dotenv):
                dotenv_mark, dotenv_text = read_if_exists(self.dotenv)
                write(self.dotenv, dotenv_mark, append_variables(dotenv_text, self.plan.secrets), private=True)
        with errors_naming(self.config):
            write(self.config, mark, text, private=False)


def prepare_change(servers: Mapping[str, object], config: Path, folder: Path) -> McpConfigChange:
    """Plan the import of `servers` into `config`, without writing. Their relative paths start from `folder`."""
    with errors_naming(config):
        present = configured_servers(read_if_exists(config)[1])
    known_variables: dict[str, str] = {}
    for dotenv in (Path(".env"), config.parent / ".env"):
        with errors_naming(dotenv):
            if dotenv.is_file():
                known_variables |= parse_variables(read(dotenv)[1])
    known_variables |= os.environ
    return McpConfigChange(plan_import(servers, folder, present, known_variables), config, known_variables)
