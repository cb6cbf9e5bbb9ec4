"""`threadhand doctor`: runs the checks, and prints their findings as text or as JSON."""

import asyncio
import json
import logging
import os
import sys
from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from bot import logs
from bot.cli.launch import ConfigOption
from bot.config import StartError, load
from bot.doctor.findings import Finding, Level, fault

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.FAULT: "red"}


def doctor(
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check the config and all that it names, and say how to mend each fault.

    A running bot is not disturbed.
    """
    from bot.doctor.examining import examine

    try:
        loaded = load(config, os.environ)
    except StartError as error:
        parts = {"config": [fault(line) for line in str(error).splitlines()]}
    else:
        logs.configure(loaded.secrets, logging.CRITICAL)
        if sys.stderr.isatty():
            typer.secho("Checking...", dim=True, err=True)
        parts = asyncio.run(examine(loaded))
    counts = Counter(finding.level for findings in parts.values() for finding in findings)
    if as_json:
        items = [{"part": part} | asdict(finding) for part, findings in parts.items() for finding in findings]
        print(json.dumps({"ok": not counts[Level.FAULT], "findings": items}, indent=2))
    else:
        for part, findings in parts.items():
            _print_part(part, findings)
        typer.secho(f"Faults: {counts[Level.FAULT]}. Warnings: {counts[Level.WARNING]}.", bold=True)
    raise typer.Exit(1 if counts[Level.FAULT] else 0)


def _print_part(part: str, findings: list[Finding]) -> None:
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
