"""A backup's file: a ZIP of a manifest, the tables, and files of the data folder."""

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

from storage import dumping, durable, private, upgrading

if TYPE_CHECKING:
    from storage.keyring import Keyring

FORMAT = 1
_MANIFEST, _DATA, _SEALED = "threadhand.json", "data/", "sealed/"
_UNREADABLE = (BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError)
_ZIP_TIMES = ((1980, 1, 1, 0, 0, 0), (2107, 12, 31, 0, 0, 0))


class BadArchive(Exception):
    """The message says what is wrong, and follows the file's name."""


class Manifest(BaseModel, frozen=True):
    format: int
    revision: str
    taken_at: float
    with_files: bool
    members: int
    """A damaged directory can hide members, whose checksums are then never looked at."""


@contextmanager
def writing(file: Path, database: sa.URL, *, with_files: bool) -> Iterator[ZipFile]:
    """With the tables in it already. The file appears whole or not at all, and only its owner can read it."""
    with durable.replacing(file) as raw, ZipFile(raw, "w", ZIP_DEFLATED) as into:
        with upgrading.transaction(database, snapshot=True) as conn:
            revision, now = upgrading.revision_of(conn) or "", time.time()
            dumping.dump(conn, into)
        yield into
        members = len(into.infolist()) + 1
        manifest = Manifest(format=FORMAT, revision=revision, taken_at=now, with_files=with_files, members=members)
        into.writestr(_MANIFEST, manifest.model_dump_json())


def add(into: ZipFile, name: Path, status: os.stat_result, content: IO[bytes]) -> None:
    """A file, a folder with no content, or a link with its target for content."""
    changed = min(max(time.localtime(status.st_mtime)[:6], _ZIP_TIMES[0]), _ZIP_TIMES[1])
    member = ZipInfo(_member(name) + ("/" if stat.S_ISDIR(status.st_mode) else ""), changed)
    member.external_attr, member.compress_type = status.st_mode << 16, ZIP_DEFLATED
    with into.open(member, "w", force_zip64=True) as copy:
        shutil.copyfileobj(content, copy)


def add_sealed(into: ZipFile, name: Path, content: bytes, keys: "Keyring") -> None:
    """Adds a file that only a key opens."""
    member = _member(name, _SEALED)
    into.writestr(member, keys.seal_bytes(member, zlib.compress(content)), ZIP_STORED)


def content_of(source: ZipFile, name: Path, keys: "Keyring") -> bytes | None:
    """A file of the backup, sealed or not. None if the backup lacks the file, or no key opens it."""
    if (member := _member(name, _SEALED)) in source.namelist():
        return _unsealed(source, member, keys)
    return source.read(_member(name)) if _member(name) in source.namelist() else None


def can_unseal(source: ZipFile, keys: "Keyring") -> bool:
    return all(_unsealed(source, each, keys) is not None for each in source.namelist() if each.startswith(_SEALED))


def is_backup(file: Path) -> bool:
    """Whether Threadhand wrote this file, in any release."""
    try:
        with ZipFile(file) as source:
            Manifest.model_validate_json(source.read(_MANIFEST))
    except _UNREADABLE:
        return False
    return True


@contextmanager
def reading(file: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Every checksum has been checked. Raises `BadArchive`."""
    with file.open("rb") as raw:
        try:
            source = ZipFile(raw)
            manifest = Manifest.model_validate_json(source.read(_MANIFEST))
            if source.testzip() or len(source.infolist()) != manifest.members:
                raise BadZipFile
        except _UNREADABLE:
            raise BadArchive("is damaged, is cut off, or is not a backup of Threadhand") from None
        if manifest.format != FORMAT or manifest.revision not in upgrading.revisions():
            raise BadArchive(f"is from a newer release (schema {manifest.revision}): upgrade Threadhand first")
        yield source, manifest


def extract(source: ZipFile, folder: Path, tops: Collection[str]) -> None:
    """Into an empty folder. Nothing is written through a link, or outside of `tops`."""
    for member in (each for each in source.infolist() if each.filename.startswith(_DATA)):
        path, mode = _destination(member.filename, folder, tops), member.external_attr >> 16
        if stat.S_ISLNK(mode):
            path.symlink_to(os.fsdecode(source.read(member)))
        elif member.is_dir():
            path.mkdir(mode & 0o777 | 0o700)
        else:
            with source.open(member) as content, path.open("xb") as copy:
                shutil.copyfileobj(content, copy)
            path.chmod(mode & 0o777)
            os.utime(path, (time.time(), time.mktime((*member.date_time, 0, 0, -1))))


def extract_sealed(source: ZipFile, folder: Path, tops: Collection[str], keys: "Keyring") -> None:
    """Adds the sealed files that the keys open to what `extract` has written."""
    for member in (each for each in source.namelist() if each.startswith(_SEALED)):
        path = _destination(member, folder, tops)
        if (content := _unsealed(source, member, keys)) is not None:
            private.create(path)
            path.write_bytes(content)


def _destination(member: str, folder: Path, tops: Collection[str]) -> Path:
    name = PurePosixPath(os.fsdecode(unquote_to_bytes(member.partition("/")[2])))
    path = folder.resolve() / name
    if not name.parts or name.parts[0] not in tops or "\0" in str(name) or path.resolve() != path:
        raise BadArchive(f"holds {member!r}, which no backup does")
    return path


def _unsealed(source: ZipFile, member: str, keys: "Keyring") -> bytes | None:
    packed = keys.open_bytes(member, source.read(member))
    return None if packed is None else zlib.decompress(packed)


def _member(name: Path, area: str = _DATA) -> str:
    """A file's name is any bytes, and a member's is text."""
    return area + quote(os.fsencode(name), safe="/@ ")
