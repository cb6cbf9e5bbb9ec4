"""The encrypted ("sealed") variables that hold the credentials of MCP servers which were added in the console.

The config refers to them like environment variables. Their values are in one file in the data folder.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from bot.config.file_editor import FileContentError, errors_naming
from storage.files import atomic, owner_only

if TYPE_CHECKING:
    from storage.files.keyring import Keyring

FILE = "mcp-credentials.json"
SECTION = "mcp"
"""The section of the config that may refer to sealed variables."""
PREFIX = "SEALED_MCP_"
"""How the name of every sealed variable begins."""

_ENTRIES = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class SealedVariables:
    """The file of sealed variables in one data folder.

    Every method raises `OperatorFileError` if the file or the key can't be read.
    """

    data_dir: Path
    keyring: "Keyring"

    def decrypt_all(self) -> dict[str, str | None]:
        """Return each variable's value, or None for a variable that no key decrypts."""
        with errors_naming(self.keyring.file):
            return {name: self.keyring.open(name, sealed) for name, sealed in self._read().items()}

    def store(self, values: Mapping[str, str]) -> None:
        with self._editing() as entries:
            entries.update({name: self.keyring.seal(name, value) for name, value in values.items()})

    def reseal(self) -> tuple[int, int]:
        """Encrypt every value again with the first key. Returns how many were done, and how many no key decrypts."""
        with self._editing() as entries:
            opened = {name: value for name, value in self.decrypt_all().items() if value is not None}
            entries.update({name: self.keyring.seal(name, value) for name, value in opened.items()})
            return len(opened), len(entries) - len(opened)

    def add_missing_from(self, other: "SealedVariables") -> None:
        """Copy the entries that this file lacks or can't decrypt. The rest stay, since the config may name them."""
        with self._editing() as entries:
            usable = {name for name, value in self.decrypt_all().items() if value is not None}
            entries.update({name: sealed for name, sealed in other._read().items() if name not in usable})

    @property
    def _file(self) -> Path:
        return self.data_dir / FILE

    def _read(self) -> dict[str, bytes]:
        with errors_naming(self._file):
            try:
                entries = _ENTRIES.validate_json(self._file.read_bytes()) if self._file.exists() else {}
                return {name: b64decode(sealed) for name, sealed in entries.items()}
            except ValueError:
                raise FileContentError("it is damaged; remove it, and add its servers in the console again") from None

    @contextmanager
    def _editing(self) -> Iterator[dict[str, bytes]]:
        """Yield the entries under the file's lock, and save them afterwards."""
        with errors_naming(self._file), owner_only.lock(self._file.with_suffix(".lock")):
            entries = self._read()
            yield entries
            if entries:
                encoded = {name: b64encode(sealed).decode() for name, sealed in entries.items()}
                with atomic.replace_file(self._file) as file:
                    file.write(json.dumps(encoded, indent=1).encode())
