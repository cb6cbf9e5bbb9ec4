"""The `!subagents` command, which lists, stops and steers a session's subagents, and their line in `!status`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.features.subagents.service import WORKING, SubagentService, subagent_states, working_subagents
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.command_registry import Command, CommandRegistry, StatusSection
from bot.runtime.message_context import MessageContext
from storage.queries import sessions
from storage.records import InputMode

MAX_LISTED = 30


def add_commands(registry: CommandRegistry, *, subagents: SubagentService, requests: ChatRequestService) -> None:
    registry.add_command(
        Command(
            position=320,
            usage="subagents [stop|steer NAME]",
            summary="shows my subagents",
            run=SubagentsCommand(subagents, requests).run,
            argument_pattern=r"list|stop(\s+\S+)?|steer\s+\S+\s.+",
        )
    )
    registry.add_status_section(StatusSection(position=200, lines=_status_lines))


@dataclass(frozen=True)
class SubagentsCommand:
    """The `!subagents` command."""

    subagents: SubagentService
    requests: ChatRequestService

    def run(self, ctx: MessageContext, argument: str) -> None:
        verb, name, text, *_ = [*argument.split(maxsplit=2), "", "", ""]
        session = sessions.lock(ctx.conn, ctx.binding.session_id) if ctx.binding else None
        children = subagent_states(ctx.conn, session.id) if session else {}
        if not (session and children):
            ctx.reply("I have started no subagents here.")
            return
        if verb.lower() in ("", "list"):
            lines = [f"- **{escape_markdown(child.name)}**: {state}" for child, state in children.items()][-MAX_LISTED:]
            ctx.reply("\n".join([*lines, "", "There are `!subagents stop [NAME]` and `!subagents steer NAME TEXT`."]))
            return

        wanted = name.strip("`*")
        working = [child for child, state in children.items() if state == WORKING and wanted in ("", child.name)]
        if not working:
            ctx.reply(f"No subagent{' of that name' if name else ''} is at work. `!subagents` lists them.")
        elif verb.lower() == "stop":
            writer = SessionWriter(ctx.conn, ctx.dispatcher, session, ctx.now)
            for child in working:
                self.subagents.stop(writer, child, ctx.person)
            ctx.reply(f"Stopped {escape_markdown(', '.join(child.name for child in working))}.")
        elif self.requests.accept(ctx):
            self.requests.add_to_session(ctx, working[0].id, replace(ctx.message, text=text, mode=InputMode.PLAIN))


def _status_lines(ctx: MessageContext) -> Iterator[str]:
    children = working_subagents(ctx.conn, ctx.binding.session_id) if ctx.binding else []
    if children:
        yield f"**Subagents at work:** {escape_markdown(', '.join(child.name for child in children))}"
