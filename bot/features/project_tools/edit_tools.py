"""The tools that change a file in a session's working folder: `write_file` and `edit_file`."""

import asyncio
import codecs
import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field

from agent.files.text_decoder import decode_text
from agent.matching.resources import GuardedResource, ResourceUse
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.confined_folder import ConfinedFolder, MissingFileError, normalise_path
from agent.tools.base import ApprovalScope, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.diffs import format_diff
from agent.util.formatting import code_block, escape_markdown, one_line
from bot.features.project_tools.read_tools import with_normalised_path

MAX_BYTES = 2_000_000
MAX_DIFF_CHARS = 150_000

ContentChange = Callable[[str, bytes | None], bytes]
"""Computes a file's new content from its path and its old content, which is None for a new file."""


def file_editing_tools(workdirs: WorkdirManager) -> list[Tool]:
    """Build the tools. The approval prompt of each call shows its diff."""

    def apply(folder: ConfinedFolder, path: str, change: ContentChange) -> str:
        with workdirs.lock(folder):
            old = _read_if_exists(folder, path)
            new = change(path, old)
            with folder.write_atomically(path) as file:
                file.write(new)
        return f"{normalise_path(path)} is {'written' if old is None else 'changed'}, and has {len(new):,} bytes."

    def preview(
        context: TransactionContext, path: str, change: ContentChange, shown_arguments: tuple[str, ...]
    ) -> CallPreview:
        folder = workdirs.open_for_preview(context)
        if not folder.may_read(path):
            return CallPreview("")  # A diff would show the file's content before anyone has approved that.
        session = context.writer.session
        old = _read_if_exists(folder, path)
        diff_text = _format_change(old, change(path, old))
        verb = "Makes" if old is None else "Changes"
        name = escape_markdown(one_line(normalise_path(path), 300))
        heading = f"{verb} **{name}** in {escape_markdown(workdirs.describe(session))}:"
        # The approval of a replacement stays valid when another part of the file changes, or its line number does.
        is_replacement = "old" in shown_arguments
        approved = re.sub(r"(?m)^@@.*", "", diff_text) if is_replacement else hashlib.sha256(old or b"").hexdigest()
        basis = hashlib.sha256(f"{session.project} {approved}".encode(errors="replace")).hexdigest()[:16]
        return CallPreview(f"{heading}\n\n{code_block(diff_text, 'diff')}", shown_arguments, basis)

    def preview_write(context: TransactionContext, path: str, content: str) -> CallPreview:
        return preview(context, path, lambda *_: content.encode(), ("content",))

    def preview_edit(context: TransactionContext, path: str, old: str, new: str, everywhere: bool) -> CallPreview:
        return preview(context, path, partial(_replace_text, old, new, everywhere), ("old", "new"))

    def opens(context: TransactionContext, path: str, **_: object) -> list[GuardedResource]:
        """Return the file both as read and as written, since even showing the diff reads it."""
        return [*workdirs.locate(context).resources(path), GuardedResource(ResourceUse.WRITE, normalise_path(path))]

    def scope(context: TransactionContext, path: str, **_: object) -> ApprovalScope | None:
        """Return what "Approve for this session" covers. None means only this very call."""
        if {".git", "agents.md"} & set(normalise_path(path).lower().split("/")):
            return None  # git runs programs from .git, and every later session obeys AGENTS.md.
        if GuardedResource(ResourceUse.READ, normalise_path(path)) in workdirs.locate(context).resources("AGENTS.md"):
            return None  # AGENTS.md is often a link to another program's instructions.
        return ApprovalScope(f"edits to files in {workdirs.describe(context.writer.session)}", "edits")

    editing_tool = partial(
        tool,
        read_only=False,
        in_project=True,
        judged_as=with_normalised_path,
        opens=opens,
        scope=scope,
        prepare=workdirs.prepare_worktree,
    )

    @editing_tool(preview=preview_write)
    async def write_file(caller: Caller, path: str, content: str) -> str:
        """Write a whole file in your working folder."""
        return await asyncio.to_thread(
            apply, await workdirs.open_for_call(caller, ()), path, lambda *_: content.encode()
        )

    @editing_tool(preview=preview_edit)
    async def edit_file(
        caller: Caller, path: str, old: Annotated[str, Field(min_length=1)], new: str, everywhere: bool = False
    ) -> str:
        """Replace a text in a file. It must be there exactly once, unless you replace it everywhere."""
        folder = await workdirs.open_for_call(caller, [path])
        return await asyncio.to_thread(apply, folder, path, partial(_replace_text, old, new, everywhere))

    return [write_file, edit_file]


def _read_if_exists(folder: ConfinedFolder, path: str) -> bytes | None:
    try:
        data, size = folder.read(path, MAX_BYTES, follow=False)
    except MissingFileError:
        return None
    if size > MAX_BYTES:
        raise ToolError(f"{path} has {size:,} bytes, and only a file of up to {MAX_BYTES:,} can be changed.")
    return data


def _replace_text(old: str, new: str, everywhere: bool, path: str, data: bytes | None) -> bytes:
    """Return the content with `old` replaced by `new`.

    `read_file` shows every line end as LF, so LF in `old` also matches CRLF. The file keeps its own line ends.
    """
    if data is None:
        raise MissingFileError(f"There is no {path}.")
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


def _format_change(old: bytes | None, new: bytes) -> str:
    """Return the diff for a prompt, with notes on what a diff of lines would not show."""
    old = old or b""
    before = decode_text(old)
    after = new.decode().removeprefix("\ufeff").replace("\r\n", "\n")
    notes = []
    if before is None:
        notes.append(f"{len(old):,} bytes that are no text are removed")
    elif _describe_encoding(old) != _describe_encoding(new):
        was = f", and was {_describe_encoding(old)}" if old else ""
        notes.append(f"the file becomes {_describe_encoding(new)}{was}")
    diff_text = format_diff(before or "", after)
    if len(diff_text) > MAX_DIFF_CHARS:
        raise ToolError("That is too large a change to show for approval. Make it in smaller steps.")
    return "\n".join([*(f"\\ {note}" for note in notes), diff_text or "\\ no line changes"])


def _describe_encoding(data: bytes) -> str:
    if data.decode(errors="ignore").encode() != data or b"\0" in data:
        return "in another encoding"
    encoding = "UTF-8 with a BOM" if data.startswith(codecs.BOM_UTF8) else "UTF-8"
    return encoding + (", CRLF" if b"\r\n" in data else ", LF")
