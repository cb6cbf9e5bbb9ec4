"""The tools `remember`, `recall` and `forget` for memories, and `search_history` for earlier conversations."""

import json
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from agent import audiences
from agent.memory import Memory, describe_memory
from agent.tools.contract import Caller, Caution, Desk, Preview, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, one_line
from storage import memories, messages
from storage.database import Database
from storage.memories import Memory as Kept
from storage.records import Copy, Message, Restriction, Thread

MAX_CHARS = 1000
MAX_MEMORIES = 2000
"""How many memories one audience can have."""
MAX_FOUND = 10
_EXCERPT_CHARS = 600
_BEFORE_JOINING = "[Not searched: what was said before everyone here had joined.]"


def memory_tools(db: Database, service: Memory) -> list[Tool]:
    def warn_if_for_project(desk: Desk, text: str, for_project: bool) -> Caution | None:
        project = escape(desk.outlet.session.project)
        reason = f"This is then known wherever people work in the project **{project}**, and not only here."
        return Caution(reason) if for_project and project else None

    @tool(read_only=False, caution=warn_if_for_project)
    def remember(
        desk: Desk,
        text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS, description="One fact, clear by itself.")],
        for_project: bool = False,
    ) -> str:
        """Keep a fact for later conversations in this channel or DM, or else for the whole project."""
        conn = desk.outlet.conn
        session = desk.outlet.session
        if for_project:
            if refusal := service.projects.refusal(conn, session.project, desk.turn.authors):
                raise ToolError(f"Not kept: {refusal}.")
            audience = audiences.of_project(session.project) if session.project else ""
        else:
            audience = audiences.of_session(session)
        if not audience:
            raise ToolError(f"This session has no {'project' if for_project else 'place'} to keep it for.")
        existing = memories.latest(conn, [audience], MAX_MEMORIES)
        for other in existing:
            if other.text == text.strip():
                return f"That is memory {other.id} already."
        if len(existing) == MAX_MEMORIES:
            raise ToolError(f"There are {MAX_MEMORIES:,} memories here, which is the limit. Forget some first.")
        new = Kept(id=0, audience=audience, text=text.strip(), author=desk.turn.requester, created_at=desk.outlet.now)
        return f"Kept as memory {memories.add(conn, new).id}."

    @tool(read_only=True)
    async def recall(caller: Caller, query: str) -> str:
        """Search your memories by keywords."""
        found = await db.read(service.search, caller.session, caller.authors, query, MAX_FOUND)
        if any(match.audience == audiences.of_project(caller.session.project) for match in found):
            caller.provenance.inherit((Restriction(project=caller.session.project),))
        return "\n".join(map(describe_memory, found)) or "No memory matches."

    def find_deletable(desk: Desk, number: int) -> Kept:
        found = service.get(desk.outlet.conn, desk.outlet.session, desk.turn.authors, number)
        if not found:
            raise ToolError(f"There is no memory {number} here.")
        if not service.may_delete(found, desk.turn.requester):
            raise ToolError(f"Memory {number} is for {found.author.name} or an admin to delete.")
        return found

    @tool(read_only=False, preview=lambda desk, number: Preview(fenced(find_deletable(desk, number).text)))
    def forget(desk: Desk, number: Annotated[int, Field(ge=1, lt=2**31)]) -> str:
        """Delete a memory, by its number."""
        memories.remove(desk.outlet.conn, find_deletable(desk, number).id)
        return f"Memory {number} is deleted."

    @tool(read_only=True)
    async def search_history(caller: Caller, query: str) -> str:
        """Search your earlier conversations in this channel or DM by keywords."""
        readable = audiences.heard_in(caller.session, service.directory)
        found = await db.read(messages.search, readable, query, 2 * MAX_FOUND)
        leaf = await db.read(messages.get, [caller.session.leaf_id or 0])
        of_earlier_turns = [message for message in found if not leaf or message.turn_id != leaf[0].turn_id]
        since = await service.readable_since(caller.session)
        shown = [message for message in of_earlier_turns if message.created_at >= since][:MAX_FOUND]
        threads = await db.read(messages.located, [message.id for message in shown])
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


def _copy_of(message: Message, thread: Thread) -> Copy:
    author = message.author.id if message.author else ""
    return Copy(thread.account, thread.place, thread.root, message.source, author, _heading(message))
