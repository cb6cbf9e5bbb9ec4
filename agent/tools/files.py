"""The built-in tools for files: reading on in an attachment, and posting one."""

import asyncio
import mimetypes
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from agent.context.history import MAX_MESSAGES
from agent.files.names import safe_name
from agent.tools.contract import Caller, Tool, ToolError
from agent.tools.function import tool
from storage import messages, sessions
from storage.blobs import Blobs
from storage.database import Database
from storage.records import File

_ROOM_FOR_NOTE = 100


def file_tools(db: Database, blobs: Blobs) -> list[Tool]:
    async def attached(caller: Caller, name: str) -> File:
        """Only this session's files can be named. Of two with one name, it is the later."""
        files = await db.read(_attachments, caller.session_id)
        if not (found := [file for file in files if name in (file.name, file.blob[:8])]):
            there = ", ".join(dict.fromkeys(file.name for file in files)) or "none"
            raise ToolError(f"No file {name!r} is attached to this conversation. Those that are: {there}.")
        if not blobs.path(found[-1].blob).exists():
            raise ToolError(f"{name} is no longer stored.")
        return found[-1]

    @tool(read_only=True)
    async def read_attachment(caller: Caller, name: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
        """Read on in a long file that a person attached, by its name or id, from a character offset."""
        file = await attached(caller, name)
        if not file.transcript:
            raise ToolError(f"{file.name} has no text that can be read.")
        text = await asyncio.to_thread(blobs.path(file.transcript).read_text, encoding="utf-8")
        end = offset + caller.max_chars - _ROOM_FOR_NOTE
        more = f"Go on at offset {end}." if end < len(text) else "That is the end."
        return f"{text[offset:end]}\n[The file has {len(text):,} characters. {more}]"

    # It adds no more to the thread than an answer does, so it asks no more than an answer does.
    @tool(read_only=True)
    async def send_file(caller: Caller, name: str, text: str | None = None) -> File:
        """Post a file in the thread: a new one with this name and text, or with no text, one that was attached."""
        if text is None:
            file = await attached(caller, name)
            return File(file.name, file.media_type, file.size, file.blob)
        if not text:
            raise ToolError("An empty file can't be sent.")
        data, name = text.encode(), safe_name(name)
        media_type = mimetypes.guess_type(name)[0] or "text/plain"
        return File(name, media_type, len(data), await asyncio.to_thread(blobs.put, data))

    return [read_attachment, send_file]


def _attachments(conn: Connection, session_id: str) -> list[File]:
    path = messages.path(conn, sessions.get(conn, session_id).leaf_id, MAX_MESSAGES)
    return [file for message in path for file in message.files if file.blob]
