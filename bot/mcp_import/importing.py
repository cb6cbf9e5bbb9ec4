"""Plans an import against the files on disk, and writes it: servers to the config, secrets to the .env beside it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bot.editing import about, read, read_if_there, write
from bot.mcp_import.appending import servers_present, variables_set, with_tables, with_variables
from bot.mcp_import.servers import Plan, plan


@dataclass(frozen=True)
class Change:
    """An import that is planned and ready to be written to one config file."""

    plan: Plan
    config: Path
    known_variables: Mapping[str, str]
    """The variables that are already set, in the environment or in a .env file."""

    @property
    def dotenv(self) -> Path:
        return self.config.parent / ".env"

    def write(self) -> None:
        with about(self.config):
            mark, text = read_if_there(self.config)
            text = with_tables(text, self.plan.tables)
        # Write the secrets first. A config that names an unset variable would keep the bot from starting.
        if self.plan.secrets:
            with about(self.dotenv):
                dotenv_mark, dotenv_text = read_if_there(self.dotenv)
                write(self.dotenv, dotenv_mark, with_variables(dotenv_text, self.plan.secrets), private=True)
        with about(self.config):
            write(self.config, mark, text, private=False)


def prepare(servers: Mapping[str, object], config: Path, folder: Path) -> Change:
    """Plan the import of `servers` into `config`, without writing. Their relative paths start from `folder`."""
    with about(config):
        present = servers_present(read_if_there(config)[1])
    known_variables: dict[str, str] = {}
    for dotenv in (Path(".env"), config.parent / ".env"):
        with about(dotenv):
            if dotenv.is_file():
                known_variables |= variables_set(read(dotenv)[1])
    known_variables |= os.environ
    return Change(plan(servers, folder, present, known_variables), config, known_variables)
