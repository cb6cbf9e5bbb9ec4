"""Starts each runner, and has it open a session."""

import asyncio
from pathlib import Path

from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from bot.config import folder_guard
from bot.config.base import Config
from bot.features.runners import feature
from bot.runtime.findings import Check, fault, ok, warning


async def check(config: Config, agent: str, scratch: Path) -> Check:
    launcher = feature.build_launchers(config, folder_guard.check_folders(config))[agent]
    from bot.features.runners.acp_connection import AcpConnection, RunnerError

    settings, work = launcher.settings, scratch / "runners" / agent / "work"
    work.mkdir(parents=True)
    try:
        connection = AcpConnection(
            settings, await launcher.plan_launch(ConfinedFolder(work), work.with_name("home"), {})
        )
    except ToolError as error:
        yield fault(str(error))
        return
    running = asyncio.create_task(connection.run())
    try:
        await connection.open("")
        can = "can" if connection.capabilities.load_session else "cannot"
        finding = ok(f"{settings.label} opens a session, and {can} load one again")
    except RunnerError as error:
        needs = "All that it needs outside /usr must be in read_only, its key in env, and private hosts in allow_hosts."
        mend = needs if settings.sandbox else ""
        finding = fault(f"{settings.label} opens no session, because {error}{connection.stderr_hint}", mend)
    finally:
        running.cancel()
        await asyncio.wait([running])
    yield finding
    if not settings.sandbox:
        yield warning(f"{settings.label} has no sandbox, so it can do all that the bot's user can")
