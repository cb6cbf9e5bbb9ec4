"""The tools `read_attachment`, which reads long files, messages and results in parts, and `send_file`."""

import asyncio
import mimetypes
import re
from functools import partial
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from agent.context.history import MAX_LOOKBACK_MESSAGES
from agent.files.file_reader import read_text_range
from agent.files.names import safe_name
from agent.llm.base import ModelError
from agent.tools.base import Caller, Tool, ToolError, ToolRole
from agent.tools.decorator import tool
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.queries import calls, copies, messages, sessions
from storage.records import CopiedContent, Message, StoredFile
from storage.records.redaction import redact_message

_ROOM_FOR_NOTE = 100
"""The characters kept free in a result for the line that says where to continue."""
MAX_DIGESTED_CHARS = 2_000_000


def attachment_tools(db: Database, blobs: BlobStore) -> list[Tool]:
    async def find_attachment(caller: Caller, name: str) -> StoredFile:
        """Find a file of this session by its name or id. If two files have the same name, the later one wins."""
        path = await db.read(_messages_with_files, caller)
        origins = {file: message.origin for message in path for file in message.files}
        files = [file for message in path for file in message.files if file.blob]
        matches = [file for file in files if name in (file.name, file.blob[:8])]
        if not matches:
            available = ", ".join(dict.fromkeys(file.name for file in files)) or "none"
            raise ToolError(f"No file {name!r} is attached to this conversation. Those that are: {available}.")
        found = matches[-1]
        if not blobs.path(found.blob).exists():
            raise ToolError(f"{name} is no longer stored.")
        caller.provenance.inherit(origins[found])
        caller.provenance.copies.append(CopiedContent(blob=found.blob))
        return found

    async def read_slice(caller: Caller, name: str, start: int, end: int) -> tuple[str, int]:
        """Return a slice of the named file, message or result, and the length of its whole text."""
        if stored := re.fullmatch(r"(result|message)-(\d{1,18})", name):
            text = await db.read(_stored_text, caller, stored[1], int(stored[2]))
            return text[start:end], len(text)
        file = await find_attachment(caller, name)
        if not file.transcript:
            raise ToolError(f"{file.name} has no text that can be read.")
        return await asyncio.to_thread(read_text_range, blobs.path(file.transcript), start, end - start), file.chars

    @tool(read_only=True, role=ToolRole.READ_MORE)
    async def read_attachment(
        caller: Caller,
        name: str,
        offset: Annotated[int, Field(ge=0)] = 0,
        question: Annotated[str, Field(description="To get a digest on this in place of the text.")] = "",
    ) -> str:
        """Read on in a long file, message or result, by its name or id, from a character offset."""
        digest = caller.digest if question else None
        end = offset + (MAX_DIGESTED_CHARS if digest else caller.max_chars - _ROOM_FOR_NOTE)
        text, chars = await read_slice(caller, name, offset, end)
        if digest and text:
            unread = ""
            if end < chars:
                unread = f"\n[The file has {chars:,} characters. Nothing after offset {end} was read.]"
            try:
                return await digest(text, question) + unread
            except ModelError as error:
                raise ToolError(f"No digest could be made, so read it in parts. {error}") from None
        more = f"Go on at offset {end}." if end < chars else "That is the end."
        return f"{text}\n[The file has {chars:,} characters. {more}]"

    # This counts as read-only: it only adds to the thread, as an answer does, and an answer needs no approval.
    @tool(read_only=True)
    async def send_file(caller: Caller, name: str, text: str | None = None) -> StoredFile:
        """Post a file in the thread: a new one with this name and text, or with no text, one that was attached."""
        if text is None:
            file = await find_attachment(caller, name)
            return StoredFile(file.name, file.media_type, file.size, file.blob)
        if not text:
            raise ToolError("An empty file can't be sent.")
        data = text.encode()
        name = safe_name(name)
        media_type = mimetypes.guess_type(name)[0] or "text/plain"
        return StoredFile(name, media_type, len(data), await asyncio.to_thread(blobs.put, data))

    return [read_attachment, send_file]


def _messages_with_files(conn: Connection, caller: Caller) -> list[Message]:
    """Return the messages with files on the session's active branch, as the turn's authors may see them."""
    found = messages.with_files_on_path(conn, sessions.get(conn, caller.session.id).leaf_id, MAX_LOOKBACK_MESSAGES)
    return [redact_message(message, partial(caller.provenance.may_see, conn)) for message in found]


def _stored_text(conn: Connection, caller: Caller, kind: str, key: int) -> str:
    """Return the whole text of a message or a result, if it is on this session's branch and visible to the turn."""
    provenance = caller.provenance
    leaf_id = sessions.get(conn, caller.session.id).leaf_id
    on_path = partial(messages.on_path, conn, leaf_id, MAX_LOOKBACK_MESSAGES)
    if kind == "message" and (message := on_path(key)):
        message = redact_message(message, partial(provenance.may_see, conn))
        provenance.inherit(message.origin)
        return message.text
    if kind == "result" and (found := calls.with_whole_result(conn, key)) and on_path(found.message_id):
        if not provenance.may_see(conn, found.origin):
            raise ToolError(f"{kind}-{key} is for people with other rights. Make the call again if you need it.")
        provenance.inherit(found.origin)
        provenance.copies += copies.of_call(conn, key)
        return found.result
    raise ToolError(f"There is no {kind}-{key} in this conversation.")
