"""`!help`, which lists the commands that the thread's session offers."""

from dataclasses import dataclass

from agent.util.formatting import paragraphs
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.message_context import MessageContext

SHORT_HELP_COMMANDS = 5
"""How many commands a plain `!help` explains. It only names the others."""


@dataclass(frozen=True)
class HelpCommand:
    """The `!help` command."""

    registry: CommandRegistry

    def run(self, ctx: MessageContext, argument: str) -> None:
        offered = [command for command in self.registry.all() if not self.registry.why_withheld(ctx, command.name)]
        explained = offered if argument else offered[:SHORT_HELP_COMMANDS]
        others = offered[len(explained) :]

        lead = "Mention me or send me a DM. Write again while I work, and I take it into account."
        rows = "\n".join(f"- `!{command.usage}` {command.summary}" for command in explained)
        names = " ".join(f"`!{command.name}`" for command in others if command.name != "help")
        more = f"There are also {names}. `!help all` explains them." if others else ""
        ctx.reply(paragraphs(lead, rows, more, *self.registry.help_notes(ctx)))
