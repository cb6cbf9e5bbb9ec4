"""Which commands a session offers. With a runner, that follows from what the runner can do."""

from collections.abc import Callable

from agent.util.formatting import escape_markdown
from bot.bridge.visit import Visit
from bot.commands.choices import agent_here
from bot.features.runners import store
from bot.features.runners.prompt_builder import allowed_commands

_OF_OUR_LOOP = ("model", "tools", "context", "plan", "compact", "subagents")


def unavailable_notice(visit: Visit, name: str) -> str | None:
    """What to say in place of running a command."""
    if name not in _OF_OUR_LOOP or not (runner := agent_here(visit).settings.runner):
        return None
    if name == "compact" and name in runner_commands(visit):
        return None
    return f"This session runs on {escape_markdown(runner.label)}, and so has no `!{name}`. `!help` shows what it has."


def runner_commands_help(visit: Visit, is_ours: Callable[[str], bool]) -> str:
    own = " ".join(f"`/{name}`" for name in runner_commands(visit) if not is_ours(f"/{name}"))
    return own and f"The runner has commands of its own. Write one right after my name: {own}."


def runner_commands(visit: Visit) -> list[str]:
    """Those that it announced last, and that the config allows."""
    stored = visit.binding and store.get(visit.conn, visit.binding.session_id)
    if not (stored and (agent := agent_here(visit)).settings.runner and stored.runner == agent.name):
        return []
    return allowed_commands(stored.offers.split(), agent.settings.runner.commands)
