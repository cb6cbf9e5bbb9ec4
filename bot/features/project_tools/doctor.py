"""Checks for `threadhand doctor`: whether a command runs in each configured shell."""

import asyncio
from pathlib import Path

from agent.sandbox.base import CommandReport, CommandStartError, ShellBackend
from agent.util.formatting import one_line
from bot.app.toolkit import backend_of
from bot.config import folder_guard
from bot.config.base import Config, StartError
from bot.runtime.findings import Check, Finding, FindingLevel, fault, ok, warning

SHELL_SECONDS = 30


async def check_shells(config: Config, scratch: Path) -> Check:
    settings = config.settings
    names = {"shell", *(f"group:{name}" for name, tools in settings.all_tool_groups.items() if "shell" in tools)}
    if not any(names.intersection(each.tools) for each in settings.agents.values()):
        return
    try:
        opened = folder_guard.check_folders(config)
    except StartError:
        return  # The check of the config says so.
    (folder := scratch / "shell").mkdir()
    of_projects = {f"projects.{name}.shell": each.shell for name, each in opened.projects.items() if each.shell}
    for key, each in ({"shell": settings.shell} | of_projects).items():
        finding = await _run_nothing(key, backend_of(config, opened, each), folder)
        yield warning(finding.message) if each.backend == "host" and finding.level is FindingLevel.OK else finding


async def _run_nothing(key: str, backend: ShellBackend, folder: Path) -> Finding:
    report = CommandReport()
    try:
        async with backend.run("true", folder, report):
            await asyncio.wait([report.ended], timeout=SHELL_SECONDS)
            report.end(f"it did not end within {SHELL_SECONDS} s")
        if (ended := report.ended.result()) == 0 and report.started:
            return ok(f"{key}: commands run {backend.description}")
        cause = one_line(report.preamble.decode(errors="replace"), 300) or str(ended)
    except CommandStartError as error:
        cause = str(error)
    return fault(f"{key}: no command runs {backend.description}: {cause}", f"Mend that, or set another {key}.backend.")
