"""The built-in tools for memories, and for searching what was said."""

import json
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from agent import audiences
from agent.memory import Memory, described
from agent.tools.contract import Caller, Caution, Desk, Preview, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, one_line
from storage import memories, messages
from storage.database import Database
from storage.memories import Memory as Kept
from storage.records import Copy, Message, Restriction, Thread

MAX_CHARS = 1000
MOST_KEPT = 2000
"""For one audience."""
MOST_FOUND = 10
_EXCERPT_CHARS = 600
_BEFORE_JOINING = "[Not searched: what was said before everyone here had joined.]"


def memory_tools(db: Database, memory: Memory) -> list[Tool]:
    def widens(desk: Desk, text: str, for_project: bool) -> Caution | None:
        project = escape(desk.outlet.session.project)
        told = f"This is then known wherever people work in the project **{project}**, and not only here."
        return Caution(told) if for_project and project else None

    @tool(read_only=False, caution=widens)
    def remember(
        desk: Desk,
        text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS, description="One fact, clear by itself.")],
        for_project: bool = False,
    ) -> str:
        """Keep a fact for later conversations in this channel or DM, or else for the whole project."""
        conn, session = desk.outlet.conn, desk.outlet.session
        if for_project and (refusal := memory.projects.refusal(conn, session.project, desk.turn.authors)):
            raise ToolError(f"Not kept: {refusal}.")
        audience = (
            session.project and audiences.of_project(session.project) if for_project else audiences.of_session(session)
        )
        if not audience:
            raise ToolError(f"This session has no {'project' if for_project else 'place'} to keep it for.")
        there = memories.latest(conn, [audience], MOST_KEPT)
        if same := next((each for each in there if each.text == text.strip()), None):
            return f"That is memory {same.id} already."
        if len(there) == MOST_KEPT:
            raise ToolError(f"There are {MOST_KEPT:,} memories here, which is the limit. Forget some first.")
        kept = memories.add(conn, Kept(0, audience, text.strip(), desk.turn.requester, desk.outlet.now))
        return f"Kept as memory {kept.id}."

    @tool(read_only=True)
    async def recall(caller: Caller, query: str) -> str:
        """Search your memories by keywords."""
        found = await db.read(memory.search, caller.session, caller.authors, query, MOST_FOUND)
        if any(each.audience == audiences.of_project(caller.session.project) for each in found):
            caller.provenance.inherit((Restriction(project=caller.session.project),))
        return "\n".join(map(described, found)) or "No memory matches."

    def named(desk: Desk, number: int) -> Kept:
        if not (kept := memory.get(desk.outlet.conn, desk.outlet.session, desk.turn.authors, number)):
            raise ToolError(f"There is no memory {number} here.")
        if not memory.may_delete(kept, desk.turn.requester):
            raise ToolError(f"Memory {number} is for {kept.author.name} or an admin to delete.")
        return kept

    @tool(read_only=False, preview=lambda desk, number: Preview(fenced(named(desk, number).text)))
    def forget(desk: Desk, number: Annotated[int, Field(ge=1, lt=2**31)]) -> str:
        """Delete a memory, by its number."""
        memories.remove(desk.outlet.conn, named(desk, number).id)
        return f"Memory {number} is deleted."

    @tool(read_only=True)
    async def search_history(caller: Caller, query: str) -> str:
        """Search your earlier conversations in this channel or DM by keywords."""
        heard = audiences.heard_in(caller.session, memory.directory)
        found = await db.read(messages.search, heard, query, 2 * MOST_FOUND)
        leaf = await db.read(messages.get, [caller.session.leaf_id or 0])
        earlier = [each for each in found if not leaf or each.turn_id != leaf[0].turn_id]
        since = await memory.readable_since(caller.session)
        earlier = [each for each in earlier if each.created_at >= since]
        threads = await db.read(messages.located, [each.id for each in earlier[:MOST_FOUND]])
        caller.provenance.copies += [_copy_of(each, threads[each.id]) for each in earlier if each.id in threads]
        lines = [_quoted(each, query) for each in earlier[:MOST_FOUND]] or ["No message matches."]
        return "\n".join([*lines, _BEFORE_JOINING] if since else lines)

    return [remember, recall, forget, search_history]


def _quoted(message: Message, query: str) -> str:
    lowered = message.text.lower()
    first = min((at for word in query.lower().split() if len(word) > 1 and (at := lowered.find(word)) >= 0), default=0)
    start = max(0, min(first - _EXCERPT_CHARS // 3, len(lowered) - _EXCERPT_CHARS))
    text = ("…" if start else "") + one_line(message.text[start : start + 2 * _EXCERPT_CHARS], _EXCERPT_CHARS)
    return _heading(message) + json.dumps(text, ensure_ascii=False)


def _heading(message: Message) -> str:
    when = f"{datetime.fromtimestamp(message.created_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"{when}, {one_line(message.author.name, 80) if message.author else 'you'} (message {message.id}): "


def _copy_of(message: Message, thread: Thread) -> Copy:
    author = message.author.id if message.author else ""
    return Copy(thread.account, thread.place, thread.root, message.source, author, _heading(message))
