"""Starts each runner, and has it open a session."""

import asyncio
from pathlib import Path

from agent.projects.folder import Folder
from agent.tools.contract import ToolError
from bot import folders, runners
from bot.config import Config
from bot.doctor.findings import Check, fault, ok, warning


async def check(config: Config, agent: str, scratch: Path) -> Check:
    launcher = runners.launchers(config, folders.checked(config))[agent]
    from agent.runners.link import Fault, Link

    settings, work = launcher.settings, scratch / "runners" / agent / "work"
    work.mkdir(parents=True)
    try:
        connection = Link(settings, await launcher.launch(Folder(work), work.with_name("home"), {}))
    except ToolError as error:
        yield fault(str(error))
        return
    running = asyncio.create_task(connection.run())
    try:
        await connection.open("")
        can = "can" if connection.capabilities.load_session else "cannot"
        finding = ok(f"{settings.label} opens a session, and {can} load one again")
    except Fault as error:
        needs = "All that it needs outside /usr must be in read_only, its key in env, and private hosts in allow_hosts."
        mend = needs if settings.sandbox else ""
        finding = fault(f"{settings.label} opens no session, because {error}{connection.last_words}", mend)
    finally:
        running.cancel()
        await asyncio.wait([running])
    yield finding
    if not settings.sandbox:
        yield warning(f"{settings.label} has no sandbox, so it can do all that the bot's user can")
