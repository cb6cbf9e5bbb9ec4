"""Runs the checks that a config calls for, side by side."""

import asyncio
import tempfile
from pathlib import Path

from agent.files.file_reader import FileReader
from bot.cli.doctor import config_checks as of_config
from bot.cli.doctor import database_checks, model_checks
from bot.config.base import Config, StartError
from bot.features.browser import doctor as browser_doctor
from bot.features.coding import doctor as coding_doctor
from bot.features.knowledge.doctor import check_documents
from bot.features.mcp.doctor import check_server
from bot.features.project_tools.doctor import check_shells
from bot.features.runners import doctor as runners_doctor
from bot.features.wasm import doctor as wasm_doctor
from bot.runtime.findings import Check, Finding, fault
from channels.base import ChannelError
from storage.files.blobs import BlobStore

PATIENCE_SECONDS = 180


async def run_checks(config: Config) -> dict[str, list[Finding]]:
    """By the part that they are about. One that has nothing to check has no findings."""
    settings, scrub = config.settings, config.redactor
    with tempfile.TemporaryDirectory(prefix="threadhand-") as folder:
        scratch = Path(folder)
        reader = FileReader(BlobStore(scratch / "files"))
        checks = {
            "config": of_config.check(config, reader),
            "database": database_checks.check(config),
            "models": model_checks.check_models(config),
        }
        if settings.slack:
            from bot.cli.doctor import slack_checks

            checks["slack"] = slack_checks.check(settings, settings.slack.apps)
        if settings.matrix:
            from bot.cli.doctor import matrix_checks

            checks["matrix"] = matrix_checks.check(config, settings.matrix)
        checks |= {f"mcp.{name}": check_server(config, name, reader) for name in settings.mcp}
        checks |= {f"knowledge.{name}": check_documents(config, name, scratch) for name in settings.knowledge}
        checks["shell"] = check_shells(config, scratch)
        agents = (name for name, agent in settings.agents.items() if agent.runner)
        checks |= {f"agents.{name}.runner": runners_doctor.check(config, name, scratch) for name in agents}
        checks |= coding_doctor.checks(config) | wasm_doctor.checks(config) | browser_doctor.checks(config)
        results = await asyncio.gather(*map(_run, checks.values()))
    return {
        part: [Finding(each.level, scrub(each.message), scrub(each.mend)) for each in findings]
        for part, findings in zip(checks, results, strict=True)
    }


async def _run(check: Check) -> list[Finding]:
    """A check that breaks off keeps what it has found, and stops no other."""
    findings = []
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for finding in check:
                findings.append(finding)
    except TimeoutError:
        findings.append(fault(f"the check did not end within {PATIENCE_SECONDS} s"))
    except (StartError, ChannelError) as error:
        findings.append(fault(str(error)))
    except Exception as error:
        findings.append(fault(f"the check broke off: {type(error).__name__}: {error}"))
    return findings
