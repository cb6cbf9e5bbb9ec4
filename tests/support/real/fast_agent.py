"""fast-agent, an ACP agent of other makers. It needs Python 3.12 or newer, and is installed on first use."""

import subprocess
from pathlib import Path

from tests.support.fakes.model import KEY
from tests.support.real.installer import install, once
from tests.support.real.programs import CACHE, require

PINS = ("fast-agent-mcp==0.10.48", "mcp-server-time==2026.10.19")


def runner_config(model, folder):
    """Through a link in `folder`, since the checkout may lie where the sandbox has its own /work."""
    others = [CACHE / "python/bin", *sorted(Path.home().glob(".pyenv/versions/3.1[23]*/bin"))]
    python = _real(require("python3.12", "python3.13", package="python3.13-venv", folders=others))
    (packages := folder / "packages").symlink_to(_install(python))
    return {
        "command": str(packages / "bin/fast-agent-acp"),
        "args": ["--model", "generic.scripted", "--stdio", f"env PYTHONPATH={packages} {packages}/bin/mcp-server-time"],
        "env": {"GENERIC_BASE_URL": model.url, "GENERIC_API_KEY": KEY, "PYTHONPATH": str(packages)},
        "read_only": [packages, python.parents[1]],
        "start_timeout": 200,
    }


def _real(python):
    path = subprocess.check_output([python, "-c", "import sys; print(sys.executable)"], text=True)
    return Path(path.strip()).resolve()


def _install(python):
    """With bytecode: the sandbox can't write any, and fast-agent gives its MCP server only ten seconds to start."""
    arguments = ("--compile-bytecode", *PINS)
    pins = f"{python} {arguments}".encode()
    return once("fast-agent", pins, lambda folder: install(python, "--target", folder, *arguments))
