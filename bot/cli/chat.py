"""`threadhand chat`: runs the bot with the terminal as its only channel."""

import asyncio
import getpass
from contextlib import ExitStack

import typer

from bot.app.application import App, run_app
from bot.config.base import Config
from bot.config.process_locks import lock_terminal
from bot.feature_api.cli_support import ConfigOption, run_command, termination_event


def chat(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Talk to the agent in this terminal.

    It works beside a running server.
    """
    run_command(ctx, config, _chat)


async def _chat(config: Config) -> None:
    from channels.terminal import TerminalChannel

    async def stop_at_end_of_input(app: App, terminal: TerminalChannel) -> None:
        await terminal.closed.wait()
        if not terminal.interactive:
            await app.idle()  # Input from a pipe ends before its answers have been printed.
        stopping.set()

    stopping = termination_event()
    with ExitStack() as locks:
        account = lock_terminal(locks, config.data_dir)
        async with run_app(
            config, {account: lambda inbox: TerminalChannel(account, _user_name(), inbox)}, is_server=False
        ) as app:
            terminal = app.channels[account]
            assert isinstance(terminal, TerminalChannel)
            if terminal.interactive:
                model = app.runtime.core.agents.agents["default"].model.label
                print(f"Threadhand, with {model}. !help lists the commands, and Ctrl-D leaves.\n")
            async with asyncio.TaskGroup() as group:
                watcher = group.create_task(stop_at_end_of_input(app, terminal))
                await stopping.wait()
                watcher.cancel()


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"
