"""Debian's Prometheus Alertmanager, on a free loopback port and with no cluster."""

import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import aiohttp

from tests.support.real.programs import require
from tests.support.waiting import free_port, until


@dataclass
class Alertmanager:
    url: str

    async def is_ready(self):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/-/ready") as response:
                return response.ok

    async def alert(self, *, resolved=False, **labels):
        alert = {"labels": labels} | ({"endsAt": datetime.now(UTC).isoformat()} if resolved else {})
        async with aiohttp.request("POST", f"{self.url}/api/v2/alerts", json=[alert]) as response:
            assert response.ok, await response.text()


@asynccontextmanager
async def alertmanager(folder, config):
    program = require("prometheus-alertmanager", "alertmanager", package="prometheus-alertmanager")
    (folder / "alertmanager.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder / 'alertmanager.yml'}", f"--storage.path={folder / 'alertmanager'}"]
    with subprocess.Popen(
        [program, *options, f"--web.listen-address={address}", "--cluster.listen-address="]
    ) as server:
        try:
            await until(Alertmanager(f"http://{address}").is_ready)
            yield Alertmanager(f"http://{address}")
        finally:
            server.kill()
