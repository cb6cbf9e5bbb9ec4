"""The check for `threadhand doctor`: whether a runner starts and opens a session."""

import asyncio

from agent.profiles.runner_settings import RunnerSettings
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from bot.feature_api.feature import DoctorContext
from bot.features.runners.runner_launcher import build_launcher
from bot.features.runners.runner_process import RunnerLaunchSpec
from bot.runtime.findings import Check, DoctorFinding, fault, ok, warning

_SANDBOX_ADVICE = (
    "All that it needs outside /usr must be in read_only, its key in env, and private hosts in allow_hosts."
)


async def check_runner(context: DoctorContext, agent: str, settings: RunnerSettings) -> Check:
    """Start the agent's runner in an empty folder, and have it open a session. No prompt is sent."""
    launcher = build_launcher(context.config, context.check_folders(), agent, settings)
    workdir = context.scratch / "runners" / agent / "work"
    workdir.mkdir(parents=True)
    try:
        launch = await launcher.plan_launch(ConfinedFolder(workdir), workdir.with_name("home"), git_mounts={})
    except ToolError as error:
        yield fault(str(error))
        return
    yield await _open_session(settings, launch)
    if not settings.sandbox:
        yield warning(f"{settings.label} has no sandbox, so it can do all that the bot's user can")


async def _open_session(settings: RunnerSettings, launch: RunnerLaunchSpec) -> DoctorFinding:
    from bot.features.runners.acp_connection import AcpAgentError, AcpConnection

    connection = AcpConnection(settings, launch)
    running = asyncio.create_task(connection.run())
    try:
        await connection.open("")
        can = "can" if connection.capabilities.load_session else "cannot"
        return ok(f"{settings.label} opens a session, and {can} load one again")
    except AcpAgentError as error:
        advice = _SANDBOX_ADVICE if settings.sandbox else ""
        return fault(f"{settings.label} opens no session, because {error}{connection.stderr_hint}", advice)
    finally:
        running.cancel()
        await asyncio.wait([running])
