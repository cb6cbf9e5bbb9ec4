"""Writes files atomically: a file appears whole or not at all, and is on disk when the call returns."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def sync(path: Path) -> None:
    """Flush a file or a folder to disk. Syncing a folder is what makes a new name in it survive a power cut."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def temporary_file(folder: Path, prefix: str, suffix: str = "") -> Iterator[IO[bytes]]:
    """Open a new temporary file that only its owner can read. Unless it is committed, it leaves nothing behind."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=prefix, suffix=suffix, delete=False) as file:
        try:
            yield file
        finally:
            Path(file.name).unlink(missing_ok=True)


def commit(file: IO[bytes], path: Path) -> None:
    """Flush a temporary file and give it its final name, which must be in the same folder."""
    file.flush()
    os.fsync(file.fileno())
    Path(file.name).replace(path)
    sync(path.parent)


@contextmanager
def replace_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file whose content replaces `path` when the block ends without an error."""
    with temporary_file(path.parent, f"{path.name}.", ".partial") as file:
        yield file
        commit(file, path)
