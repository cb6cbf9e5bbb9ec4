"""Reads and writes backup files. A backup is a ZIP of a manifest, the tables, and files from the data folder."""

import os
import shutil
import stat
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING
from urllib.parse import quote, unquote_to_bytes
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import sqlalchemy as sa
from pydantic import BaseModel

from storage.engine import direct, migrate
from storage.files import atomic, owner_only
from storage.lifecycle import table_dump

if TYPE_CHECKING:
    from storage.files.keyring import Keyring

FORMAT = 1
_MANIFEST = "threadhand.json"
_DATA = "data/"
_SEALED = "sealed/"
_UNREADABLE = (BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError)
_EARLIEST_ZIP_TIME = (1980, 1, 1, 0, 0, 0)
_LATEST_ZIP_TIME = (2107, 12, 31, 0, 0, 0)


class BadArchiveError(Exception):
    """A backup file cannot be used. The message says why, and is worded to follow the file's name."""


class BackupManifest(BaseModel, frozen=True):
    """Describes a backup: its format, its schema revision, and when it was taken."""

    format: int
    revision: str
    taken_at: float
    with_files: bool
    members: int
    """The number of ZIP members. A damaged directory can hide members, whose checksums would then never be checked."""


@contextmanager
def create(file: Path, database: sa.URL, *, with_files: bool) -> Iterator[ZipFile]:
    """Start a backup that already holds the tables.

    The file appears whole or not at all, and only its owner can read it.
    """
    with atomic.replace_file(file) as raw, ZipFile(raw, "w", ZIP_DEFLATED) as archive:
        with direct.transaction(database, snapshot=True) as conn:
            revision = migrate.revision_of(conn) or ""
            now = time.time()
            table_dump.dump(conn, archive)
        yield archive
        members = len(archive.infolist()) + 1
        manifest = BackupManifest(
            format=FORMAT, revision=revision, taken_at=now, with_files=with_files, members=members
        )
        archive.writestr(_MANIFEST, manifest.model_dump_json())


def add(archive: ZipFile, name: Path, status: os.stat_result, content: IO[bytes]) -> None:
    """Add a file, a folder (whose content is empty), or a symbolic link (whose content is its target)."""
    changed = min(max(time.localtime(status.st_mtime)[:6], _EARLIEST_ZIP_TIME), _LATEST_ZIP_TIME)
    member = ZipInfo(_member(name) + ("/" if stat.S_ISDIR(status.st_mode) else ""), changed)
    member.external_attr = status.st_mode << 16
    member.compress_type = ZIP_DEFLATED
    with archive.open(member, "w", force_zip64=True) as copy:
        shutil.copyfileobj(content, copy)


def add_sealed(archive: ZipFile, name: Path, content: bytes, keys: "Keyring") -> None:
    """Add a file in encrypted form."""
    member = _member(name, _SEALED)
    archive.writestr(member, keys.seal_bytes(member, zlib.compress(content)), ZIP_STORED)


def content_of(source: ZipFile, name: Path, keys: "Keyring") -> bytes | None:
    """Return a file from the backup, decrypted if need be. Return None if the backup lacks it, or no key opens it."""
    if (member := _member(name, _SEALED)) in source.namelist():
        return _unsealed(source, member, keys)
    return source.read(_member(name)) if _member(name) in source.namelist() else None


def can_unseal(source: ZipFile, keys: "Keyring") -> bool:
    return all(_unsealed(source, entry, keys) is not None for entry in source.namelist() if entry.startswith(_SEALED))


def is_backup(file: Path) -> bool:
    """Return whether any release of Threadhand wrote this file as a backup."""
    try:
        with ZipFile(file) as source:
            BackupManifest.model_validate_json(source.read(_MANIFEST))
    except _UNREADABLE:
        return False
    return True


@contextmanager
def open_verified(file: Path) -> Iterator[tuple[ZipFile, BackupManifest]]:
    """Open a backup after verifying every checksum in it. Raises `BadArchiveError`."""
    with file.open("rb") as raw:
        try:
            source = ZipFile(raw)
            manifest = BackupManifest.model_validate_json(source.read(_MANIFEST))
            if source.testzip() or len(source.infolist()) != manifest.members:
                raise BadZipFile
        except _UNREADABLE:
            raise BadArchiveError("is damaged, is cut off, or is not a backup of Threadhand") from None
        if manifest.format != FORMAT or manifest.revision not in migrate.revisions():
            raise BadArchiveError(f"is from a newer release (schema {manifest.revision}): upgrade Threadhand first")
        yield source, manifest


def extract(source: ZipFile, folder: Path, top_folders: Collection[str]) -> None:
    """Unpack the unencrypted files into an empty folder.

    Nothing is written through a link, or outside of `top_folders`.
    """
    for member in (entry for entry in source.infolist() if entry.filename.startswith(_DATA)):
        path = _destination(member.filename, folder, top_folders)
        mode = member.external_attr >> 16
        if stat.S_ISLNK(mode):
            path.symlink_to(os.fsdecode(source.read(member)))
        elif member.is_dir():
            path.mkdir(mode & 0o777 | 0o700)
        else:
            with source.open(member) as content, path.open("xb") as copy:
                shutil.copyfileobj(content, copy)
            path.chmod(mode & 0o777)
            os.utime(path, (time.time(), time.mktime((*member.date_time, 0, 0, -1))))


def extract_sealed(source: ZipFile, folder: Path, top_folders: Collection[str], keys: "Keyring") -> None:
    """Unpack the encrypted files that the keys open, beside those that `extract` has written."""
    for member in (entry for entry in source.namelist() if entry.startswith(_SEALED)):
        path = _destination(member, folder, top_folders)
        if (content := _unsealed(source, member, keys)) is not None:
            owner_only.create(path)
            path.write_bytes(content)


def _destination(member: str, folder: Path, top_folders: Collection[str]) -> Path:
    name = PurePosixPath(os.fsdecode(unquote_to_bytes(member.partition("/")[2])))
    path = folder.resolve() / name
    if not name.parts or name.parts[0] not in top_folders or "\0" in str(name) or path.resolve() != path:
        raise BadArchiveError(f"holds {member!r}, which no backup does")
    return path


def _unsealed(source: ZipFile, member: str, keys: "Keyring") -> bytes | None:
    packed = keys.open_bytes(member, source.read(member))
    return None if packed is None else zlib.decompress(packed)


def _member(name: Path, area: str = _DATA) -> str:
    """Return the ZIP member's name for a path. The path is quoted, because it may hold any bytes and a name is text."""
    return area + quote(os.fsencode(name), safe="/@ ")
