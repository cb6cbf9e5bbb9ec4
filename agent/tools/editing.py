"""The built-in tools that change a file in a session's folder."""

import asyncio
import codecs
import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field

from agent.files.decoding import text_of
from agent.permissions.resources import Resource, Use
from agent.projects.benches import Benches
from agent.projects.diffs import diff
from agent.projects.folder import Folder, Missing, normalised
from agent.tools.browsing import by_real_path
from agent.tools.contract import Caller, Desk, Preview, Scope, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, one_line

MAX_BYTES = 2_000_000
MAX_DIFF_CHARS = 150_000

Change = Callable[[str, bytes | None], bytes]
"""From a file's path and its content, if it has any yet, to its new content."""


def editing_tools(benches: Benches) -> list[Tool]:
    def apply(folder: Folder, path: str, change: Change) -> str:
        with benches.changing(folder):
            old = _content(folder, path)
            new = change(path, old)
            with folder.replacing(path) as file:
                file.write(new)
        return f"{normalised(path)} is {'written' if old is None else 'changed'}, and has {len(new):,} bytes."

    def preview(desk: Desk, path: str, change: Change, shows: tuple[str, ...]) -> Preview:
        if not (folder := benches.at(desk)).may_read(path):
            return Preview("")  # A diff would show the file's content before anyone has approved that.
        old, project = _content(folder, path), desk.outlet.session.project
        shown = _shown(old, change(path, old))
        where = benches.label(desk.outlet.session)
        text = (
            f"{'Makes' if old is None else 'Changes'} **{escape(one_line(normalised(path), 300))}** in {escape(where)}:"
        )
        # A replacement stays what it was when some other part of the file changes, or it moves down a line.
        taken = re.sub(r"(?m)^@@.*", "", shown) if "old" in shows else hashlib.sha256(old or b"").hexdigest()
        basis = hashlib.sha256(f"{project} {taken}".encode(errors="replace")).hexdigest()[:16]
        return Preview(f"{text}\n\n{fenced(shown, 'diff')}", shows, basis)

    def preview_write(desk: Desk, path: str, content: str) -> Preview:
        return preview(desk, path, lambda *_: content.encode(), ("content",))

    def preview_edit(desk: Desk, path: str, old: str, new: str, everywhere: bool) -> Preview:
        return preview(desk, path, partial(_replaced, old, new, everywhere), ("old", "new"))

    def opens(desk: Desk, path: str, **_: object) -> list[Resource]:
        """A change reads the file too, if only to show the diff."""
        return [*benches.located(desk).resources(path), Resource(Use.WRITE, normalised(path))]

    def scope(desk: Desk, path: str, **_: object) -> Scope | None:
        if {".git", "agents.md"} & set(normalised(path).lower().split("/")):
            return None  # git runs what is in the first, and every later session obeys the second.
        if Resource(Use.READ, normalised(path)) in benches.located(desk).resources("AGENTS.md"):
            return None  # AGENTS.md is often a link to another program's instructions.
        return Scope(f"edits to files in {benches.label(desk.outlet.session)}", "edits")

    changes = partial(
        tool,
        read_only=False,
        in_project=True,
        judged_as=by_real_path,
        opens=opens,
        scope=scope,
        prepare=benches.prepare,
    )

    @changes(preview=preview_write)
    async def write_file(caller: Caller, path: str, content: str) -> str:
        """Write a whole file in your working folder."""
        return await asyncio.to_thread(apply, await benches.of(caller, ()), path, lambda *_: content.encode())

    @changes(preview=preview_edit)
    async def edit_file(
        caller: Caller, path: str, old: Annotated[str, Field(min_length=1)], new: str, everywhere: bool = False
    ) -> str:
        """Replace a text in a file. It must be there exactly once, unless you replace it everywhere."""
        folder = await benches.of(caller, [path])
        return await asyncio.to_thread(apply, folder, path, partial(_replaced, old, new, everywhere))

    return [write_file, edit_file]


def _content(folder: Folder, path: str) -> bytes | None:
    try:
        data, size = folder.read(path, MAX_BYTES, follow=False)
    except Missing:
        return None
    if size > MAX_BYTES:
        raise ToolError(f"{path} has {size:,} bytes, and only a file of up to {MAX_BYTES:,} can be changed.")
    return data


def _replaced(old: str, new: str, everywhere: bool, path: str, data: bytes | None) -> bytes:
    """`read_file` shows every line end as LF, so that fits CRLF too. The file keeps its own kind."""
    if data is None:
        raise Missing(f"There is no {path}.")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ToolError(f"{path} is not UTF-8 text, and an edit would garble it. write_file can replace it whole.")
    pieces = re.split(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old))), text)
    if len(pieces) == 1:
        raise ToolError(f"That text is not in {path}. Read the file, and copy the text exactly.")
    if len(pieces) > 2 and not everywhere:
        raise ToolError(f"That text is in {path} {len(pieces) - 1} times. Give more of it, or set everywhere.")
    if len(data) + len(new) * (len(pieces) - 1) > 2 * MAX_BYTES:
        raise ToolError(f"That would make {path} too large.")
    ending = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    return re.sub(r"\r?\n", ending, new).join(pieces).encode()


def _shown(old: bytes | None, new: bytes) -> str:
    """With a note of what the lines alone would hide."""
    before, after = text_of(old or b""), new.decode().removeprefix("\ufeff").replace("\r\n", "\n")
    notes = [f"{len(old or b''):,} bytes that are no text are removed"] if before is None else []
    if before is not None and _form(old or b"") != _form(new):
        was = f", and was {_form(old)}" if old else ""
        notes.append(f"the file becomes {_form(new)}{was}")
    if len(shown := diff(before or "", after)) > MAX_DIFF_CHARS:
        raise ToolError("That is too large a change to show for approval. Make it in smaller steps.")
    return "\n".join([*(f"\\ {note}" for note in notes), shown or "\\ no line changes"])


def _form(data: bytes) -> str:
    if data.decode(errors="ignore").encode() != data or b"\0" in data:
        return "in another encoding"
    encoding = "UTF-8 with a BOM" if data.startswith(codecs.BOM_UTF8) else "UTF-8"
    return encoding + (", CRLF" if b"\r\n" in data else ", LF")
