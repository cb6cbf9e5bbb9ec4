"""A real HTTP proxy on loopback: tinyproxy, with a password."""

import os
import re
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.real.programs import require
from tests.support.waiting import free_port, until

LOGIN = "hand:sesame-4711"


@dataclass
class Tinyproxy:
    port: int
    log: Path

    @property
    def url(self):
        return f"http://{LOGIN}@127.0.0.1:{self.port}"

    @property
    def requests(self):
        """The method and the target of each request so far."""
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self.log.read_text())


@asynccontextmanager
async def tinyproxy(folder, *settings):
    program, proxy = require("tinyproxy", package="tinyproxy-bin"), Tinyproxy(free_port(), folder / "tinyproxy.log")
    lines = ["Listen 127.0.0.1", f"Port {proxy.port}", f'LogFile "{proxy.log}"', f"BasicAuth {LOGIN.replace(':', ' ')}"]
    (folder / "tinyproxy.conf").write_text("\n".join([*lines, "LogLevel Info", *settings, ""]))
    with subprocess.Popen([program, "-d", "-c", folder / "tinyproxy.conf"]) as process:
        try:
            await until(lambda: proxy.log.exists() and "Accepting connections" in proxy.log.read_text())
            yield proxy
        finally:
            process.kill()


def use_proxy(monkeypatch, **variables):
    """Leave this process with these proxy variables and no others."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
