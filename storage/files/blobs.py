"""Stores each file under the hash of its bytes, so that no name from a person or a model reaches the file system."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from storage.files import atomic


class BlobUpload:
    """A blob that is being written."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self.size = 0
        self._file = file
        self._folder = folder
        self._hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._hash.update(data)
        self._file.write(data)

    def commit(self) -> str:
        """Store the blob permanently and return its key. This blocks until the data is on disk."""
        key = self._hash.hexdigest()
        atomic.commit(self._file, self._folder / key)
        return key


@dataclass(frozen=True)
class BlobStore:
    """A folder of files that are named by the SHA-256 of their content."""

    folder: Path

    def path(self, key: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", key):
            raise ValueError(f"{key!r} is not a blob's key")
        return self.folder / key

    @contextmanager
    def upload(self) -> Iterator[BlobUpload]:
        """Start a new blob. An upload that is not committed leaves nothing behind."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with atomic.temporary_file(self.folder, "partial-") as file:
            yield BlobUpload(file, self.folder)

    def remove_partial_uploads(self, before: float) -> None:
        """Remove the partial files that were left behind when a process was killed during a download."""
        self.remove((path.name for path in self.folder.glob("partial-*")), before)

    def keys(self) -> set[str]:
        return {path.name for path in self.folder.glob("[0-9a-f]*")}

    def remove(self, names: Iterable[str], before: float) -> None:
        """Remove these blobs, except those written at or after `before`.

        The rows that refer to those may be yet to come.
        """
        for name in names:
            with suppress(FileNotFoundError):
                if (self.folder / name).stat().st_mtime < before:
                    (self.folder / name).unlink()

    def read_all(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each blob by its key, leaving out blobs that are no longer stored."""
        return {key: path.read_bytes() for key in keys if (path := self.path(key)).exists()}

    def read_text(self, key: str, max_bytes: int) -> str:
        """Return the first bytes of a blob as text, or an empty string if the blob is no longer stored."""
        with suppress(FileNotFoundError), self.path(key).open("rb") as file:
            return file.read(max_bytes).decode(errors="replace")
        return ""

    def put(self, data: bytes) -> str:
        """Store the data and return its key."""
        with self.upload() as upload:
            upload.write(data)
            return upload.commit()
