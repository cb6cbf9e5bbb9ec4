"""The tools `remember`, `recall` and `forget` for memories, and `search_history` for earlier conversations."""

import json
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from agent.permissions import audiences
from agent.tools.base import ApprovalReason, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import code_block, escape_markdown, one_line
from bot.features.memory import store
from bot.features.memory.service import MemoryService, describe_memory
from bot.features.memory.store import Memory
from storage.engine.database import Database
from storage.queries import messages
from storage.records import CopiedContent, Message, Thread, VisibilityRestriction

MAX_CHARS = 1000
MAX_MEMORIES = 2000
"""How many memories one audience can have."""
MAX_FOUND = 10
_EXCERPT_CHARS = 600
_BEFORE_JOINING = "[Not searched: what was said before everyone here had joined.]"


def memory_tools(db: Database, service: MemoryService) -> list[Tool]:
    def warn_if_for_project(context: TransactionContext, text: str, for_project: bool) -> ApprovalReason | None:
        project = escape_markdown(context.writer.session.project)
        reason = f"This is then known wherever people work in the project **{project}**, and not only here."
        return ApprovalReason(reason) if for_project and project else None

    @tool(read_only=False, caution=warn_if_for_project)
    def remember(
        context: TransactionContext,
        text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS, description="One fact, clear by itself.")],
        for_project: bool = False,
    ) -> str:
        """Keep a fact for later conversations in this channel or DM, or else for the whole project."""
        conn = context.writer.conn
        session = context.writer.session
        if for_project:
            if refusal := service.projects.refusal_reason(conn, session.project, context.turn.authors):
                raise ToolError(f"Not kept: {refusal}.")
            audience = audiences.project_audience(session.project) if session.project else ""
        else:
            audience = audiences.session_audience(session)
        if not audience:
            raise ToolError(f"This session has no {'project' if for_project else 'place'} to keep it for.")
        existing = store.latest(conn, [audience], MAX_MEMORIES)
        for other in existing:
            if other.text == text.strip():
                return f"That is memory {other.id} already."
        if len(existing) == MAX_MEMORIES:
            raise ToolError(f"There are {MAX_MEMORIES:,} memories here, which is the limit. Forget some first.")
        new = Memory(
            id=0, audience=audience, text=text.strip(), author=context.turn.requester, created_at=context.writer.now
        )
        return f"Kept as memory {store.add(conn, new).id}."

    @tool(read_only=True)
    async def recall(caller: Caller, query: str) -> str:
        """Search your memories by keywords."""
        found = await db.read(service.search, caller.session, caller.authors, query, MAX_FOUND)
        if any(match.audience == audiences.project_audience(caller.session.project) for match in found):
            caller.provenance.inherit((VisibilityRestriction(project=caller.session.project),))
        return "\n".join(map(describe_memory, found)) or "No memory matches."

    def find_deletable(context: TransactionContext, number: int) -> Memory:
        found = service.get(context.writer.conn, context.writer.session, context.turn.authors, number)
        if not found:
            raise ToolError(f"There is no memory {number} here.")
        if not service.may_delete(found, context.turn.requester):
            raise ToolError(f"Memory {number} is for {found.author.name} or an admin to delete.")
        return found

    @tool(
        read_only=False, preview=lambda context, number: CallPreview(code_block(find_deletable(context, number).text))
    )
    def forget(context: TransactionContext, number: Annotated[int, Field(ge=1, lt=2**31)]) -> str:
        """Delete a memory, by its number."""
        store.remove(context.writer.conn, find_deletable(context, number).id)
        return f"Memory {number} is deleted."

    @tool(read_only=True)
    async def search_history(caller: Caller, query: str) -> str:
        """Search your earlier conversations in this channel or DM by keywords."""
        readable = audiences.readable_audiences(caller.session, service.directory)
        found = await db.read(messages.search, readable, query, 2 * MAX_FOUND)
        leaf = await db.read(messages.get, [caller.session.leaf_id or 0])
        of_earlier_turns = [message for message in found if not leaf or message.turn_id != leaf[0].turn_id]
        since = await service.readable_since(caller.session)
        shown = [message for message in of_earlier_turns if message.created_at >= since][:MAX_FOUND]
        threads = await db.read(messages.threads_of, [message.id for message in shown])
        caller.provenance.copies += [
            _copy_of(message, threads[message.id]) for message in shown if message.id in threads
        ]
        lines = [_excerpt(message, query) for message in shown] or ["No message matches."]
        return "\n".join([*lines, _BEFORE_JOINING] if since else lines)

    return [remember, recall, forget, search_history]


def _excerpt(message: Message, query: str) -> str:
    """Quote the part of a message around the first word of the query that it contains."""
    lowered = message.text.lower()
    positions = (lowered.find(word) for word in query.lower().split() if len(word) > 1)
    first = min((position for position in positions if position >= 0), default=0)
    start = max(0, min(first - _EXCERPT_CHARS // 3, len(lowered) - _EXCERPT_CHARS))
    text = ("…" if start else "") + one_line(message.text[start : start + 2 * _EXCERPT_CHARS], _EXCERPT_CHARS)
    return _heading(message) + json.dumps(text, ensure_ascii=False)


def _heading(message: Message) -> str:
    when = f"{datetime.fromtimestamp(message.created_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"{when}, {one_line(message.author.name, 80) if message.author else 'you'} (message {message.id}): "


def _copy_of(message: Message, thread: Thread) -> CopiedContent:
    author = message.author.id if message.author else ""
    return CopiedContent(thread.account, thread.place, thread.root, message.source, author, _heading(message))
