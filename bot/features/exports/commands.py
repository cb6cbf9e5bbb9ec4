"""The `!export` command, which sends the thread's session as a file."""

import math
from contextlib import suppress
from dataclasses import dataclass

from agent.profiles.registry import AgentRegistry
from bot.commands.common import NO_SESSION, sender_may_see
from bot.features.exports.export import ExportFormat, NothingToExportError, export_session
from bot.runtime.command_registry import Command, CommandRegistry
from bot.runtime.message_context import CommandPrepareContext, MessageContext
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import ChannelError
from storage.files.blobs import BlobStore
from storage.records import StoredFile, Turn


def add_commands(
    registry: CommandRegistry, *, readers: PlaceReadChecker, agents: AgentRegistry, blobs: BlobStore
) -> None:
    export = ExportCommand(readers, agents, blobs)
    registry.add_command(
        Command(
            position=160,
            usage="export [markdown|jsonl|pairs|atif]",
            summary="sends you this session",
            run=export.run,
            prepare=export.prepare,
            argument_pattern="|".join(ExportFormat),
        )
    )


@dataclass(frozen=True)
class ExportCommand:
    """The `!export` command. The file holds only the turns that the sender may see."""

    readers: PlaceReadChecker
    agents: AgentRegistry
    blobs: BlobStore

    async def prepare(self, ctx: CommandPrepareContext, _: str) -> float:
        """Return the time from which the sender may read the session's place.

        A room may hide its past from people who join later. If that cannot be found out, all of the past is hidden.
        """
        if not ctx.binding:
            return math.inf
        place = self.readers.places.at(ctx.session.account, ctx.session.place)
        if ctx.session.personal or not place:
            return 0
        with suppress(ChannelError):
            since = await self.readers.readable_since(ctx.person, place)
            if since is not None:
                return since
        return math.inf

    def run(self, ctx: MessageContext, argument: str) -> None:
        if not ctx.binding:
            ctx.reply(NO_SESSION)
            return
        session = ctx.sessions.current()
        readable_since: float = ctx.prepared

        def is_own(turn: Turn) -> bool:
            return ctx.directory.person_key(turn.requester) == ctx.directory.person_key(ctx.person)

        def may_see(turn: Turn) -> bool:
            """A DM can gain members. They may not read what came before, even if they are admins."""
            if not (session.personal or session.private_to):
                return turn.started_at >= readable_since or is_own(turn)
            return is_own(turn) or (turn.requester.automatic and session.direct_with == ctx.person.id)

        try:
            export = export_session(
                ctx.conn,
                session,
                ExportFormat(argument.casefold() or ExportFormat.MARKDOWN),
                may_see,
                may_trace=lambda turn: may_see(turn) and ctx.may_act_for(turn.requester),
                may_read=sender_may_see(ctx, self.agents),
            )
        except NothingToExportError as error:
            ctx.reply(str(error), visibility="prefer_private")
            return
        ctx.send_file(
            StoredFile(export.name, export.media_type, len(export.data), self.blobs.put(export.data)), secret=True
        )
        goes_by_dm = ctx.channel.allowance.has_private_replies and not ctx.direct_with
        notes = ("I am sending you the file in a DM.", *export.notes) if goes_by_dm else export.notes
        if notes:
            ctx.reply(" ".join(notes), visibility="private")
