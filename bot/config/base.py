"""The loaded config, and the error for a config with which the bot can't start."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agent.util.secret_redactor import SecretRedactor
from bot.config.credentials import find_secrets
from bot.config.sealed_variables import SealedVariables
from bot.config.settings import Settings

if TYPE_CHECKING:
    from storage.files.keyring import Keyring

KEY_FILE = "secret.key"


class StartError(Exception):
    """Something that the operator must fix before the bot can start. The message says what, and how to fix it."""


@dataclass(frozen=True)
class Config:
    """The validated settings, with the file and the environment that they came from."""

    settings: Settings
    folder: Path
    """The folder from which relative paths start."""
    env: Mapping[str, str]
    file: Path | None = None
    port: int | None = None
    """The port from the command line, which overrides `http.port`."""
    locked_servers: frozenset[str] = frozenset()
    """The MCP servers whose sealed credentials are missing, or can't be decrypted with any key."""

    @property
    def url(self) -> str:
        """The server's address in the links that people get."""
        return self.settings.http.url(self.port or self.settings.http.port)

    @property
    def data_dir(self) -> Path:
        return self.folder / self.settings.data_dir.expanduser()

    def resolve_path(self, path: Path) -> Path:
        """Return a path from the config as an absolute path with no symbolic links."""
        return (self.folder / path.expanduser()).resolve()

    @property
    def keyring(self) -> "Keyring":
        from storage.files.keyring import Keyring

        return Keyring(self.data_dir / KEY_FILE, [key.get_secret_value() for key in self.settings.secret_keys])

    @property
    def sealed_variables(self) -> SealedVariables:
        return SealedVariables(self.data_dir, self.keyring)

    @cached_property
    def redactor(self) -> SecretRedactor:
        """Remove the config's credentials from a text, such as a tool's result or an error."""
        return SecretRedactor(self.secrets)

    @property
    def secrets(self) -> set[str]:
        """The credentials in the settings and the environment."""
        return find_secrets(self.settings, self.env)
