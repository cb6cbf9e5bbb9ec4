"""The `!subagents` command, which lists, stops and steers a session's subagents, and their line in `!status`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent.outlet import Outlet
from agent.subagents import Subagents, at_work, states
from agent.wording import escape
from bot.inbound.actions.requests import RequestService
from bot.runtime.command_registry import Command, CommandRegistry, StatusSection
from bot.runtime.message_context import MessageContext
from storage import sessions
from storage.records import Mode

MAX_LISTED = 30


def add_commands(registry: CommandRegistry, *, subagents: Subagents, requests: RequestService) -> None:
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

    subagents: Subagents
    requests: RequestService

    def run(self, ctx: MessageContext, argument: str) -> None:
        verb, name, text, *_ = [*argument.split(maxsplit=2), "", "", ""]
        session = sessions.lock(ctx.conn, ctx.binding.session_id) if ctx.binding else None
        children = states(ctx.conn, session.id) if session else {}
        if not (session and children):
            ctx.reply("I have started no subagents here.")
            return
        if verb.lower() in ("", "list"):
            lines = [f"- **{escape(child.name)}**: {state}" for child, state in children.items()][-MAX_LISTED:]
            ctx.reply("\n".join([*lines, "", "There are `!subagents stop [NAME]` and `!subagents steer NAME TEXT`."]))
            return

        wanted = name.strip("`*")
        working = [child for child, state in children.items() if state == "working" and wanted in ("", child.name)]
        if not working:
            ctx.reply(f"No subagent{' of that name' if name else ''} is at work. `!subagents` lists them.")
        elif verb.lower() == "stop":
            writer = Outlet(ctx.conn, ctx.dispatcher, session, ctx.now)
            for child in working:
                self.subagents.stop(writer, child, ctx.person)
            ctx.reply(f"Stopped {escape(', '.join(child.name for child in working))}.")
        elif self.requests.accept(ctx):
            self.requests.add_to_session(ctx, working[0].id, replace(ctx.message, text=text, mode=Mode.PLAIN))


def _status_lines(ctx: MessageContext) -> Iterator[str]:
    children = at_work(ctx.conn, ctx.binding.session_id) if ctx.binding else []
    if children:
        yield f"**Subagents at work:** {escape(', '.join(child.name for child in children))}"
