"""The tools that read a session's working folder: `read_file`, `list_files`, `search_files` and `share_file`."""

import asyncio
import mimetypes
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from fnmatch import fnmatchcase
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from agent.files.file_reader import FileReader, needs_converting
from agent.files.names import safe_name
from agent.files.text_decoder import decode_text
from agent.matching.resources import GuardedResource
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.confined_folder import ConfinedFolder, FolderEntry, RestrictedFileError, normalise_path
from agent.tools.base import Caller, ResultWithFiles, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from storage.files.blobs import BlobStore
from storage.records import StoredFile

MAX_READ_BYTES = 10_000_000
MAX_SEARCHED_BYTES = 2_000_000
MAX_LISTED_ENTRIES = 500
MAX_HITS = 100
SEARCH_SECONDS = 20
_SKIPPED_FOLDERS = (".git", ".hg", ".venv", "node_modules", "__pycache__")


def with_normalised_path(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a call's arguments as the rules should see them, with `path` in its canonical spelling."""
    return {**arguments, "path": normalise_path(str(arguments.get("path", ".")))}


def file_reading_tools(workdirs: WorkdirManager, reader: FileReader, max_bytes: int) -> list[Tool]:
    """Build the tools. `max_bytes` is the size of the largest file that is stored whole, to be posted or converted."""

    def opens(context: TransactionContext, path: str, **_: object) -> list[GuardedResource]:
        return workdirs.locate(context).resources(path)

    file_tool = tool(
        read_only=True, in_project=True, judged_as=with_normalised_path, opens=opens, prepare=workdirs.prepare_worktree
    )
    # These tools name no file. Each file is checked when they reach it, and left out if it may not be read.
    folder_tool = tool(
        read_only=True,
        in_project=True,
        judged_as=with_normalised_path,
        opens=lambda *_, **__: (),
        prepare=workdirs.prepare_worktree,
    )

    @file_tool
    async def read_file(caller: Caller, path: str, line: Annotated[int, Field(ge=1)] = 1) -> str | ResultWithFiles:
        """Read a file in your working folder, from a line on."""
        folder = await workdirs.open_for_call(caller, [path])
        data, size = await asyncio.to_thread(folder.read, path, MAX_READ_BYTES)
        if needs_converting(data):
            file = await reader.read(await asyncio.to_thread(_store_file, folder, path, reader.blobs, max_bytes))
            return ResultWithFiles(f"{path} follows as a file.", (file,))
        return await asyncio.to_thread(_format_page, path, data, size, line, caller.max_chars)

    @folder_tool
    async def list_files(caller: Caller, path: str = ".", depth: Annotated[int, Field(ge=1, le=10)] = 2) -> str:
        """List your working folder, or a folder in it."""
        return await asyncio.to_thread(_list_folder, await workdirs.open_for_call(caller), path, depth)

    @folder_tool
    async def search_files(
        caller: Caller,
        text: Annotated[str, Field(min_length=1, description="Literal text, in any case.")],
        path: str = ".",
        names: Annotated[str, Field(description="A glob for the files' names.")] = "*",
    ) -> str:
        """Find the lines that hold a text, in your working folder."""
        return await asyncio.to_thread(_search, await workdirs.open_for_call(caller), text, path, names)

    @file_tool
    async def share_file(caller: Caller, path: str) -> StoredFile:
        """Post a file from your working folder in the thread."""
        return await asyncio.to_thread(
            _store_file, await workdirs.open_for_call(caller, [path]), path, reader.blobs, max_bytes
        )

    return [read_file, list_files, search_files, share_file]


def _format_page(path: str, data: bytes, size: int, first_line: int, max_chars: int) -> str:
    """Return as many lines from `first_line` on as fit, and at least one, with a note of where to go on."""
    text = decode_text(data)
    if text is None:
        raise ToolError(f"{path} is no text, PDF or image. It has {size:,} bytes.")
    lines = text.removesuffix("\n").split("\n") if text else []
    if first_line > len(lines):
        return f"[It has {len(lines):,} lines.]"
    chars_left = max_chars - 200 - len(lines[first_line - 1])
    end = first_line
    while end < len(lines) and len(lines[end]) < chars_left:
        chars_left -= len(lines[end]) + 1
        end += 1
    notes = [f"[It has {len(lines):,} lines. Go on at line {end + 1}.]"] if end < len(lines) else []
    if size > len(data):
        notes.append(f"[Only the first {len(data):,} of its {size:,} bytes can be read.]")
    return "\n".join([*lines[first_line - 1 : end], *notes])


def _format_entry(entry: FolderEntry) -> str:
    if stat.S_ISDIR(entry.mode):
        return f"{entry.path}/"
    if stat.S_ISLNK(entry.mode):
        return f"{entry.path} (a link)"
    return f"{entry.path} ({entry.size:,} bytes)"


def _list_folder(folder: ConfinedFolder, path: str, depth: int) -> str:

    with closing(folder.walk(path, depth, _SKIPPED_FOLDERS)) as entries:
        found = list(islice(entries, MAX_LISTED_ENTRIES + 1))
    rows = [_format_entry(entry) for entry in found[:MAX_LISTED_ENTRIES] if not folder.is_denied(entry.path)]
    if hidden := len(found[:MAX_LISTED_ENTRIES]) - len(rows):
        rows.append(f"[The rules hide {hidden} more.]")
    if len(found) > MAX_LISTED_ENTRIES:
        rows.append("[There are more. List a folder within, or less deep.]")
    return "\n".join(rows) or "It is empty."


def _search(folder: ConfinedFolder, text: str, path: str, names: str) -> str:
    deadline = time.monotonic() + SEARCH_SECONDS
    too_large = 0
    hits: list[str] = []
    restricted = 0
    with closing(folder.walk(path, skipped=_SKIPPED_FOLDERS)) as entries:
        for entry in entries:
            if len(hits) > MAX_HITS or time.monotonic() > deadline:
                return "\n".join([*hits[:MAX_HITS], f"[I stopped before {entry.path}. Narrow the search.]"])
            spellings = (entry.path, f"/{entry.path}", entry.path.rpartition("/")[2])
            if not (stat.S_ISREG(entry.mode) and any(fnmatchcase(spelling, names) for spelling in spellings)):
                continue
            too_large += entry.size > MAX_SEARCHED_BYTES
            try:
                content = decode_text(folder.read(entry.path, MAX_SEARCHED_BYTES)[0]) or ""
            except RestrictedFileError:
                restricted += 1
                continue
            except ToolError:  # The file was deleted meanwhile, or can't be read.
                continue
            hits += islice(_matching_lines(entry.path, content, text.lower()), MAX_HITS + 1 - len(hits))
    if len(hits) > MAX_HITS:
        hits[MAX_HITS:] = ["[There are more. Narrow the search.]"]
    lines = hits or ["No line matches."]
    if restricted:
        lines.append(f"[Not searched: {restricted} of the files, which are denied or need an approval to be read.]")
    if too_large:
        lines.append(f"[Of {too_large} large files only the first {MAX_SEARCHED_BYTES:,} bytes were searched.]")
    return "\n".join(lines)


def _matching_lines(path: str, content: str, lowercase_text: str) -> Iterator[str]:
    if lowercase_text not in content.lower():
        return
    for number, line in enumerate(content.split("\n"), 1):
        position = line.lower().find(lowercase_text)
        if position >= 0:
            yield f"{path}:{number}: {line[max(position - 100, 0) : position + 200].strip()}"


def _store_file(folder: ConfinedFolder, path: str, blobs: BlobStore, limit: int) -> StoredFile:
    with folder.open(path) as file, blobs.upload() as upload:
        while chunk := file.read(1 << 20):
            if upload.size + len(chunk) > limit:
                raise ToolError(f"{path} is over the limit of {limit / 1e6:g} MB.")
            upload.write(chunk)
        if not upload.size:
            raise ToolError(f"{path} is empty.")
        name = safe_name(normalise_path(path))
        return StoredFile(
            name, mimetypes.guess_type(name)[0] or "application/octet-stream", upload.size, upload.commit()
        )
