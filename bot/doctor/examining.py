"""Runs the checks that a config calls for, side by side."""

import asyncio
import tempfile
from pathlib import Path

from agent.files.reading import Reader
from bot.config import Config, StartError
from bot.doctor import browser, database, documents, mcp_servers, models, others, runners, shells, worktrees
from bot.doctor import config as of_config
from bot.doctor.findings import Check, Finding, fault
from channels.contract import ChannelError
from storage.blobs import Blobs

PATIENCE_SECONDS = 180


async def examine(config: Config) -> dict[str, list[Finding]]:
    """By the part that they are about. One that has nothing to check has no findings."""
    settings, scrub = config.settings, config.redactor
    with tempfile.TemporaryDirectory(prefix="threadhand-") as folder:
        scratch = Path(folder)
        reader = Reader(Blobs(scratch / "files"))
        checks = {
            "config": of_config.check(config, reader),
            "database": database.check(config),
            "models": models.check(config),
        }
        if settings.slack:
            from bot.doctor import slack

            checks["slack"] = slack.check(settings, settings.slack.apps)
        if settings.matrix:
            from bot.doctor import matrix

            checks["matrix"] = matrix.check(config, settings.matrix)
        checks |= {f"mcp.{name}": mcp_servers.check_server(config, name, reader) for name in settings.mcp}
        checks |= {f"knowledge.{name}": documents.check_documents(config, name, scratch) for name in settings.knowledge}
        checks["shell"] = shells.check_shells(config, scratch)
        agents = (name for name, agent in settings.agents.items() if agent.runner)
        checks |= {f"agents.{name}.runner": runners.check(config, name, scratch) for name in agents}
        checks |= worktrees.checks(config) | others.checks(config) | browser.checks(config)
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
