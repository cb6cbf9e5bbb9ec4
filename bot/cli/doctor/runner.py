"""Collects the core's and the features' checks for a config, and runs them concurrently."""

import asyncio
import tempfile
from pathlib import Path

from agent.files.file_reader import FileReader
from bot.cli.doctor.config_checks import check_config
from bot.cli.doctor.database_checks import check_database
from bot.cli.doctor.model_checks import check_models
from bot.config.base import Config, StartError
from bot.feature_api.feature import DoctorContext, create_features
from bot.runtime.findings import Check, DoctorFinding, fault
from channels.base import ChannelError
from storage.files.blobs import BlobStore

TIMEOUT_SECONDS = 180


async def run_checks(config: Config) -> dict[str, list[DoctorFinding]]:
    """Return the findings under the heading of each check, with secrets redacted. A check may find nothing."""
    with tempfile.TemporaryDirectory(prefix="threadhand-") as folder:
        scratch = Path(folder)
        context = DoctorContext(config, scratch, FileReader(BlobStore(scratch / "files")))
        checks = _core_checks(config)
        for feature in create_features(config):
            checks |= feature.doctor_checks(config.settings, context)
        results = await asyncio.gather(*map(_collect_findings, checks.values()))
    redact = config.redactor
    return {
        heading: [DoctorFinding(finding.level, redact(finding.message), redact(finding.mend)) for finding in findings]
        for heading, findings in zip(checks, results, strict=True)
    }


def _core_checks(config: Config) -> dict[str, Check]:
    """Return the core's checks by their headings. A platform's library is imported only if it is configured."""
    settings = config.settings
    checks = {"config": check_config(config), "database": check_database(config), "models": check_models(config)}
    if settings.slack:
        from bot.cli.doctor.slack_checks import check_slack

        checks["slack"] = check_slack(settings, settings.slack.apps)
    if settings.matrix:
        from bot.cli.doctor.matrix_checks import check_matrix

        checks["matrix"] = check_matrix(config, settings.matrix)
    return checks


async def _collect_findings(check: Check) -> list[DoctorFinding]:
    """Run one check. If it fails or times out, it keeps what it has found, and the other checks go on."""
    findings = []
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            async for finding in check:
                findings.append(finding)
    except TimeoutError:
        findings.append(fault(f"the check did not end within {TIMEOUT_SECONDS} s"))
    except (StartError, ChannelError) as error:
        findings.append(fault(str(error)))
    except Exception as error:
        findings.append(fault(f"the check broke off: {type(error).__name__}: {error}"))
    return findings
