"""`threadhand doctor`: runs the checks, and prints their findings as text or as JSON."""

import asyncio
import json
import logging
import sys
from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from bot.config.base import StartError
from bot.feature_api.cli_support import ConfigOption, load_cli_config
from bot.monitoring import logs
from bot.runtime.findings import DoctorFinding, FindingLevel, fault

_COLOURS = {FindingLevel.OK: "green", FindingLevel.WARNING: "yellow", FindingLevel.FAULT: "red"}


def doctor(
    ctx: typer.Context,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the config and all that it names, and say how to mend each fault.

    A running bot is not disturbed.
    """
    from bot.cli.doctor.runner import run_checks

    try:
        loaded = load_cli_config(ctx, config)
    except StartError as error:
        parts = {"config": [fault(line) for line in str(error).splitlines()]}
    else:
        logs.configure(loaded.secrets, logging.CRITICAL)
        if sys.stderr.isatty():
            typer.secho("Checking...", dim=True, err=True)
        parts = asyncio.run(run_checks(loaded))
    counts = Counter(finding.level for findings in parts.values() for finding in findings)
    if as_json:
        items = [{"part": part} | asdict(finding) for part, findings in parts.items() for finding in findings]
        print(json.dumps({"ok": not counts[FindingLevel.FAULT], "findings": items}, indent=2))
    else:
        for part, findings in parts.items():
            _print_part(part, findings)
        typer.secho(f"Faults: {counts[FindingLevel.FAULT]}. Warnings: {counts[FindingLevel.WARNING]}.", bold=True)
    raise typer.Exit(1 if counts[FindingLevel.FAULT] else 0)


def _print_part(part: str, findings: list[DoctorFinding]) -> None:
    if findings:
        typer.secho(part, bold=True)
        for finding in findings:
            typer.echo(
                f"  {typer.style(f'{finding.level:8}', fg=_COLOURS[finding.level])} {_printable(finding.message)}"
            )
            for line in finding.mend.splitlines():
                typer.echo(f"{'':11}{_printable(line)}")
        typer.echo()


def _printable(text: str) -> str:
    """Replace control characters, so that a file's name or a server's message can't control the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
