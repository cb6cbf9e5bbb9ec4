"""OpenSSH's server on loopback, which lets the current user in by one key."""

import getpass
import os
import socket
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.real.programs import require
from tests.support.waiting import free_port, until


@asynccontextmanager
async def sshd(folder):
    """Yields the settings that reach it."""
    program, port = require("sshd", package="openssh-server", folders=["/usr/sbin"]), free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Its service would make that.
    options = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": folder / "host", "PidFile": "none", "StrictModes": "no"}
    options |= {
        "AuthorizedKeysFile": folder / "user.pub",
        "PasswordAuthentication": "no",
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
    }
    (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in options.items()))

    def listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-D", "-e", "-f", folder / "sshd_config"]) as process:
        try:
            await until(listening)
            keys = {"key_file": str(folder / "user"), "host_key": (folder / "host.pub").read_text()}
            yield {"host": "127.0.0.1", "port": port, "user": getpass.getuser(), **keys}
        finally:
            process.terminate()
