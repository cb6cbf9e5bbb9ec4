"""Schemathesis, installed into an environment of its own."""

import asyncio
import subprocess
from pathlib import Path

from tests.support.real.installer import environment

PINS = Path(__file__).with_name("schemathesis-constraints.txt")


async def schemathesis(folder, config, *arguments):
    """Gives its exit code and its report."""
    (folder / "schemathesis.toml").write_text(config)
    program = await asyncio.to_thread(environment, "schemathesis", PINS, "schemathesis") / "schemathesis"
    process = await asyncio.create_subprocess_exec(
        program, "run", "--no-color", *arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        report, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode, report.decode()
