"""The attachments that have been copied into a scratch folder. Their list is kept beside it, out of tools' reach."""

import json
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from agent.projects.folder import Folder
from agent.tools.contract import ToolError
from storage import messages
from storage.blobs import Blobs
from storage.records import File, Message


@dataclass(frozen=True)
class Attachments:
    scratch: Path
    family: str

    def placed(self) -> dict[str, str]:
        """Each copy's path in the folder, under a key made of its message's id, its blob and its name."""
        file = self.scratch / f"{self.family}.json"
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def blobs_by_path(self) -> dict[str, str]:
        return {path: key.split(" ")[1] for key, path in self.placed().items()}

    def messages_by_path(self) -> dict[str, int]:
        return {path: int(key.split(" ")[0]) for key, path in self.placed().items()}

    def deleted(self, conn: Connection) -> set[str]:
        """The keys of the copies whose message no longer has the file."""
        placed = self.placed()
        found = messages.get(conn, [int(key.partition(" ")[0]) for key in placed]) if placed else []
        return placed.keys() - {_key(message.id, file) for message in found for file in message.files}

    def withdraw(self, keys: Collection[str]) -> None:
        if gone := (placed := self.placed()).keys() & keys:
            for key in gone:
                with suppress(ToolError):
                    self._folder.remove(placed.pop(key))
            self._save(placed)

    def place(self, attached: Sequence[tuple[Message, File]], blobs: Blobs) -> None:
        """Each file is copied only once, so that what the model has changed or deleted stays so."""
        placed = self.placed()
        new = [(m, file) for m, file in attached if _key(m.id, file) not in placed and blobs.path(file.blob).exists()]
        for message, file in new:
            # A name may have more bytes than a file system takes.
            name = file.name.encode(errors="replace")[-200:].decode(errors="ignore")
            taken = {entry.path for entry in self._folder.walk(".", depth=1)}
            names = (name, f"{file.blob[:8]}-{name}", f"{message.id}-{file.blob[:8]}-{name}")
            path = placed.setdefault(
                _key(message.id, file), next((each for each in names if each not in taken), names[-1])
            )
            with blobs.path(file.blob).open("rb") as source, self._folder.replacing(path, message.created_at) as copy:
                shutil.copyfileobj(source, copy)
        if new:
            self._save(placed)

    @property
    def _folder(self) -> Folder:
        return Folder(self.scratch / self.family)

    def _save(self, placed: dict[str, str]) -> None:
        with Folder(self.scratch).replacing(f"{self.family}.json") as file:
            file.write(json.dumps(placed).encode())


def _key(message_id: int, file: File) -> str:
    return f"{message_id} {file.blob} {file.name}"
