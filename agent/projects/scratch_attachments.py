"""Copies a thread's attachments into its scratch folder, and removes the copies of deleted attachments."""

import json
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from storage.files.blobs import BlobStore
from storage.queries import messages
from storage.records import Message, StoredFile


@dataclass(frozen=True)
class ScratchAttachments:
    """The attachments that have been copied into the scratch folder of one family of sessions.

    Their index is a JSON file beside the folder, where no tool can reach it.
    """

    scratch: Path
    """The parent of all scratch folders."""
    family: str

    def load_index(self) -> dict[str, str]:
        """Return each copy's path in the folder, under a key made of its message's id, its blob and its name."""
        file = self.scratch / f"{self.family}.json"
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def blobs_by_path(self) -> dict[str, str]:
        return {path: key.split(" ")[1] for key, path in self.load_index().items()}

    def messages_by_path(self) -> dict[str, int]:
        return {path: int(key.split(" ")[0]) for key, path in self.load_index().items()}

    def deleted_keys(self, conn: Connection) -> set[str]:
        """Return the keys of the copies whose message no longer has the file."""
        index = self.load_index()
        found = messages.get(conn, [int(key.partition(" ")[0]) for key in index]) if index else []
        return index.keys() - {_key(message.id, file) for message in found for file in message.files}

    def remove_copies(self, keys: Collection[str]) -> None:
        index = self.load_index()
        removed = index.keys() & keys
        for key in removed:
            with suppress(ToolError):
                self._folder.remove(index.pop(key))
        if removed:
            self._save_index(index)

    def add_copies(self, attached: Sequence[tuple[Message, StoredFile]], blobs: BlobStore) -> None:
        """Copy the new attachments. Each is copied only once, so that the model's changes and deletions last."""
        index = self.load_index()
        new = [
            (message, file)
            for message, file in attached
            if _key(message.id, file) not in index and blobs.path(file.blob).exists()
        ]
        for message, file in new:
            path = index.setdefault(_key(message.id, file), self._free_name(message, file))
            with (
                blobs.path(file.blob).open("rb") as source,
                self._folder.write_atomically(path, message.created_at) as copy,
            ):
                shutil.copyfileobj(source, copy)
        if new:
            self._save_index(index)

    def _free_name(self, message: Message, file: StoredFile) -> str:
        # A name may have more bytes than a file system takes.
        name = file.name.encode(errors="replace")[-200:].decode(errors="ignore")
        taken = {entry.path for entry in self._folder.walk(".", depth=1)}
        candidates = (name, f"{file.blob[:8]}-{name}", f"{message.id}-{file.blob[:8]}-{name}")
        return next((candidate for candidate in candidates if candidate not in taken), candidates[-1])

    @property
    def _folder(self) -> ConfinedFolder:
        return ConfinedFolder(self.scratch / self.family)

    def _save_index(self, index: dict[str, str]) -> None:
        with ConfinedFolder(self.scratch).write_atomically(f"{self.family}.json") as file:
            file.write(json.dumps(index).encode())


def _key(message_id: int, file: StoredFile) -> str:
    return f"{message_id} {file.blob} {file.name}"
