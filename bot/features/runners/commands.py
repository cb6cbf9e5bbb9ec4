"""Adapts the chat commands to a session whose agent is a runner, which has its own model, tools and commands."""

from collections.abc import Callable
from dataclasses import dataclass

from agent.profiles.registry import AgentRegistry
from agent.util.formatting import escape_markdown
from bot.commands.common import current_agent
from bot.features.runners import store
from bot.features.runners.prompt_builder import allowed_commands
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.command_registry import CommandHandler, CommandRegistry
from bot.runtime.message_context import MessageContext
from storage.records import InputMode

_NEED_OUR_TURN_LOOP = ("model", "tools", "context", "plan", "compact", "subagents")
"""The commands that control the bot's own model calls, and so mean nothing to a runner."""


def add_commands(registry: CommandRegistry, *, agents: AgentRegistry, requests: ChatRequestService) -> None:
    adapter = RunnerCommandAdapter(agents, requests)
    registry.add_filter(adapter.why_withheld)
    registry.add_override(adapter.override)
    registry.add_help_note(adapter.help_note)


@dataclass(frozen=True)
class RunnerCommandAdapter:
    """Withholds the commands that a runner cannot serve, passes `!compact` on to it, and lists its own commands."""

    agents: AgentRegistry
    requests: ChatRequestService

    def why_withheld(self, ctx: MessageContext, name: str) -> str | None:
        if name not in _NEED_OUR_TURN_LOOP:
            return None
        runner = current_agent(ctx, self.agents).settings.runner
        if not runner or self.override(ctx, name):
            return None
        return (
            f"This session runs on {escape_markdown(runner.label)}, and so has no `!{name}`. `!help` shows what it has."
        )

    def override(self, ctx: MessageContext, name: str) -> CommandHandler | None:
        return self._compact if name == "compact" and name in self._runner_commands(ctx) else None

    def help_note(self, ctx: MessageContext, is_bot_command: Callable[[str], bool]) -> str:
        names = " ".join(f"`/{name}`" for name in self._runner_commands(ctx) if not is_bot_command(f"/{name}"))
        return f"The runner has commands of its own. Write one right after my name: {names}." if names else ""

    def _compact(self, ctx: MessageContext, _: str) -> None:
        self.requests.submit(ctx, "/compact", InputMode.QUEUE)

    def _runner_commands(self, ctx: MessageContext) -> list[str]:
        """Return the commands that the session's runner announced last, and that the config allows."""
        stored = store.get(ctx.conn, ctx.binding.session_id) if ctx.binding else None
        if not stored:
            return []
        agent = current_agent(ctx, self.agents)
        if not agent.settings.runner or stored.runner != agent.name:
            return []
        return allowed_commands(stored.offers.split(), agent.settings.runner.commands)
