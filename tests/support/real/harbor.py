"""harbor's validator of ATIF files, installed on first use."""

import asyncio
import subprocess
import sys

from tests.support.real.installer import install, once

VERSION = "0.26.0"


def _install():
    def make(folder):
        # The whole of harbor wants Python 3.12 and much else. Its validator needs only our pydantic.
        install(sys.executable, "--no-deps", "--python-version", "3.12", "--target", folder, f"harbor=={VERSION}")

    return once("harbor", VERSION.encode(), make)


async def objections(data, folder):
    """What the validator says against a file, which is nothing if it accepts it."""
    (file := folder / "trajectory.json").write_bytes(data)
    command = [sys.executable, "-m", "harbor.utils.trajectory_validator", file]
    ran = await asyncio.to_thread(lambda: subprocess.run(command, cwd=_install(), capture_output=True, text=True))
    return f"exit {ran.returncode}: {ran.stdout}{ran.stderr}" if ran.returncode else ""
