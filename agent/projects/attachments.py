"""Copies a thread's attachments into its scratch folder, and removes the copies of deleted attachments."""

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
    """The attachments that have been copied into the scratch folder of one family of sessions.

    Their index is a JSON file beside the folder, where no tool can reach it.
    """

    scratch: Path
    """The parent of all scratch folders."""
    family: str

    def placed(self) -> dict[str, str]:
        """Return each copy's path in the folder, under a key made of its message's id, its blob and its name."""
        file = self.scratch / f"{self.family}.json"
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def blobs_by_path(self) -> dict[str, str]:
        return {path: key.split(" ")[1] for key, path in self.placed().items()}

    def messages_by_path(self) -> dict[str, int]:
        return {path: int(key.split(" ")[0]) for key, path in self.placed().items()}

    def deleted(self, conn: Connection) -> set[str]:
        """Return the keys of the copies whose message no longer has the file."""
        index = self.placed()
        found = messages.get(conn, [int(key.partition(" ")[0]) for key in index]) if index else []
        return index.keys() - {_key(message.id, file) for message in found for file in message.files}

    def withdraw(self, keys: Collection[str]) -> None:
        index = self.placed()
        removed = index.keys() & keys
        for key in removed:
            with suppress(ToolError):
                self._folder.remove(index.pop(key))
        if removed:
            self._save_index(index)

    def place(self, attached: Sequence[tuple[Message, File]], blobs: Blobs) -> None:
        """Copy the new attachments. Each is copied only once, so that the model's changes and deletions last."""
        index = self.placed()
        new = [
            (message, file)
            for message, file in attached
            if _key(message.id, file) not in index and blobs.path(file.blob).exists()
        ]
        for message, file in new:
            path = index.setdefault(_key(message.id, file), self._free_name(message, file))
            with blobs.path(file.blob).open("rb") as source, self._folder.replacing(path, message.created_at) as copy:
                shutil.copyfileobj(source, copy)
        if new:
            self._save_index(index)

    def _free_name(self, message: Message, file: File) -> str:
        # A name may have more bytes than a file system takes.
        name = file.name.encode(errors="replace")[-200:].decode(errors="ignore")
        taken = {entry.path for entry in self._folder.walk(".", depth=1)}
        candidates = (name, f"{file.blob[:8]}-{name}", f"{message.id}-{file.blob[:8]}-{name}")
        return next((candidate for candidate in candidates if candidate not in taken), candidates[-1])

    @property
    def _folder(self) -> Folder:
        return Folder(self.scratch / self.family)

    def _save_index(self, index: dict[str, str]) -> None:
        with Folder(self.scratch).replacing(f"{self.family}.json") as file:
            file.write(json.dumps(index).encode())


def _key(message_id: int, file: File) -> str:
    return f"{message_id} {file.blob} {file.name}"
