"""The check for `threadhand doctor`: whether a command runs in each configured shell."""

import asyncio
from pathlib import Path

from agent.sandbox.base import CommandReport, CommandStartError, ShellBackend
from agent.util.formatting import one_line
from bot.config.base import StartError
from bot.config.folder_guard import shell_sections
from bot.config.settings import Settings
from bot.feature_api.feature import DoctorContext
from bot.features.project_tools.shell_backends import ConfiguredShell
from bot.runtime.findings import Check, DoctorFinding, FindingLevel, fault, ok, warning

SHELL_SECONDS = 30


async def check_shells(context: DoctorContext) -> Check:
    """Run `true` in each shell, if any agent has the tool. A shell without a sandbox gets a warning."""
    if not _any_agent_has_shell(context.config.settings):
        return
    try:
        folders = context.check_folders()
    except StartError:
        return  # The check of the config reports this.
    workdir = context.scratch / "shell"
    workdir.mkdir()
    for key, settings in shell_sections(context.config).items():
        backend = ConfiguredShell(settings, context.config, folders).backend(git_mounts={})
        finding = await _try_command(key, backend, workdir)
        if settings.backend == "host" and finding.level is FindingLevel.OK:
            finding = warning(finding.message)
        yield finding


def _any_agent_has_shell(settings: Settings) -> bool:
    names = {"shell", *(f"group:{name}" for name, tools in settings.all_tool_groups.items() if "shell" in tools)}
    return any(names.intersection(agent.tools) for agent in settings.agents.values())


async def _try_command(key: str, backend: ShellBackend, workdir: Path) -> DoctorFinding:
    report = CommandReport()
    try:
        async with backend.run("true", workdir, report):
            await asyncio.wait([report.ended], timeout=SHELL_SECONDS)
            report.end(f"it did not end within {SHELL_SECONDS} s")
        outcome = report.ended.result()
        if outcome == 0 and report.started:
            return ok(f"{key}: commands run {backend.description}")
        cause = one_line(report.preamble.decode(errors="replace"), 300) or str(outcome)
    except CommandStartError as error:
        cause = str(error)
    return fault(f"{key}: no command runs {backend.description}: {cause}", f"Mend that, or set another {key}.backend.")
