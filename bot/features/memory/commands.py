"""The `!memory` command, which lists, searches and deletes the memories that are known in a thread."""

import re
from dataclasses import dataclass, replace

from agent.util.formatting import escape_markdown, one_line
from bot.features.memory import store
from bot.features.memory.service import MemoryService
from bot.runtime.command_registry import Command, CommandRegistry
from bot.runtime.message_context import MessageContext
from storage.queries import audit
from storage.records import AuditEvent, Session

MAX_LISTED = 30
_AUDIENCE_LABELS = {"person": "yours", "place": "this place's", "project": "the project's"}


def add_commands(registry: CommandRegistry, *, memory: MemoryService) -> None:
    registry.add_command(
        Command(
            position=260,
            usage="memory [search WORDS|delete N]",
            summary="shows you my memories here",
            run=MemoryCommand(memory).run,
            argument_pattern=r"(delete|forget)(\s+\d{1,9})+|search\s+.+",
        )
    )


@dataclass(frozen=True)
class MemoryCommand:
    """The `!memory` command."""

    memory: MemoryService

    def run(self, ctx: MessageContext, argument: str) -> None:
        session = replace(ctx.sessions.current(), places=ctx.places, direct_with=ctx.direct_with)
        verb, _, rest = " ".join(argument.split()).partition(" ")
        if verb.lower() in ("delete", "forget"):
            numbers = re.findall(r"\d+", rest)[:MAX_LISTED]
            ctx.reply(" ".join(self._delete(ctx, session, int(number)) for number in numbers))
        else:
            ctx.reply(self._list(ctx, session, query=rest), visibility="private")

    def _list(self, ctx: MessageContext, session: Session, query: str) -> str:
        if query:
            found = self.memory.search(ctx.conn, session, [ctx.person], query, MAX_LISTED)
        else:
            found = self.memory.latest(ctx.conn, session, [ctx.person], MAX_LISTED + 1)
        if not found:
            return "No memory matches." if query else "I have no memories here. Ask me to remember something."
        more = " There are more: `!memory search WORDS` finds them." if len(found) > MAX_LISTED else ""
        return "\n".join([*map(_list_item, found[:MAX_LISTED]), "", f"`!memory delete N` deletes one.{more}"])

    def _delete(self, ctx: MessageContext, session: Session, number: int) -> str:
        """Delete one memory if the sender may, and return the sentence that says what happened."""
        found = self.memory.get(ctx.conn, session, [ctx.person], number)
        if not found:
            return f"There is no memory {number} here."
        if not self.memory.may_delete(found, ctx.person):
            return f"Memory {number} is for {escape_markdown(found.author.name)} or an admin to delete."
        store.remove(ctx.conn, number)
        event = AuditEvent(ctx.now, "memory deleted", ctx.person, session.account, session.place, detail=str(number))
        audit.add(ctx.conn, event)
        return f"Memory {number} is deleted."


def _list_item(record: store.Memory) -> str:
    audience = _AUDIENCE_LABELS[record.audience.partition(":")[0]]
    return (
        f"- **{record.id}** {escape_markdown(one_line(record.text, 300))} "
        f"({audience}, from {escape_markdown(record.author.name)})"
    )
