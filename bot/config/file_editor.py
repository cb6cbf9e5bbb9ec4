"""Reads and writes the operator's own files, such as the config, and keeps their encoding, owner and mode."""

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storage.files import atomic

_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


class FileContentError(Exception):
    """A file's content can't be used. The message says why, and quotes no value, since any value may be a secret."""


class OperatorFileError(Exception):
    """One of the operator's files can't be read or written. The message names the file and the cause."""


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn an error in the block into an `OperatorFileError` that names this file."""
    try:
        yield
    except (FileContentError, OSError) as error:
        raise OperatorFileError(f"{path}: {error.strerror if isinstance(error, OSError) else error}") from None


def read_if_exists(path: Path) -> tuple[bytes, str]:
    return read(path) if path.exists() else (b"", "")


def read(path: Path) -> tuple[bytes, str]:
    """Return the file's byte order mark and its text, from which `write` makes the same bytes again."""
    raw = path.read_bytes()
    mark = next(mark for mark in _ENCODINGS if raw.startswith(mark))
    try:
        return mark, raw.removeprefix(mark).decode(_ENCODINGS[mark])
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise FileContentError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def write(path: Path, mark: bytes, text: str, *, private: bool) -> None:
    """Replace a file atomically. A `private` file is readable only by its owner; any other keeps its mode."""
    path = path.resolve()  # The target of a symbolic link is replaced, and the link stays.
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replace_file(path) as written:
        written.write(mark + text.encode(_ENCODINGS[mark]))
        if path.exists():
            with suppress(PermissionError):  # After sudo, the bot's own user must still be able to read the file.
                os.chown(written.name, path.stat().st_uid, path.stat().st_gid)
            if not private:
                shutil.copymode(path, written.name)
