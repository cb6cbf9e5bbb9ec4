"""The bytes of files, each under its own hash. No name that a person or a model chose reaches the file system."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from storage import durable


class Upload:
    """A blob in the making."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self.size = 0
        self._file = file
        self._folder = folder
        self._hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._hash.update(data)
        self._file.write(data)

    def keep(self) -> str:
        """Make it durable, and give its key. It waits for the disk."""
        key = self._hash.hexdigest()
        durable.keep(self._file, self._folder / key)
        return key


@dataclass(frozen=True)
class Blobs:
    folder: Path

    def path(self, key: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", key):
            raise ValueError(f"{key!r} is not a blob's key")
        return self.folder / key

    @contextmanager
    def upload(self) -> Iterator[Upload]:
        """Whatever is not kept leaves nothing behind."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with durable.partial(self.folder, "partial-") as file:
            yield Upload(file, self.folder)

    def sweep(self, before: float) -> None:
        """Remove what downloads left behind when their process was killed."""
        self.remove((each.name for each in self.folder.glob("partial-*")), before)

    def keys(self) -> set[str]:
        return {each.name for each in self.folder.glob("[0-9a-f]*")}

    def remove(self, names: Iterable[str], before: float) -> None:
        """But for those written since then, whose rows may be yet to come."""
        for name in names:
            with suppress(FileNotFoundError):
                if (self.folder / name).stat().st_mtime < before:
                    (self.folder / name).unlink()

    def read_all(self, keys: Iterable[str]) -> dict[str, bytes]:
        """But for those that are no longer stored."""
        return {key: path.read_bytes() for key in keys if (path := self.path(key)).exists()}

    def text(self, key: str, most: int) -> str:
        """The first bytes of a blob, as text. Empty for a blob that is no longer stored."""
        with suppress(FileNotFoundError), self.path(key).open("rb") as file:
            return file.read(most).decode(errors="replace")
        return ""

    def put(self, data: bytes) -> str:
        with self.upload() as upload:
            upload.write(data)
            return upload.keep()
