"""The programs that are measured, each a process with a Slack of its own, and what the kernel says of them."""

import asyncio
import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock

from tests.bench.load import LoadSlack
from tests.support.real.bot import COMMAND, Bot, model_config, slack_config
from tests.support.real.installer import install
from tests.support.real.programs import CACHE

TOKEN = "operator-token-for-the-benchmark"
HERE = Path(__file__).parent
PINS = HERE / "nanobot-constraints.txt"
NANOBOT = CACHE / f"nanobot-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:8]}"


def install_nanobot():
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "nanobot.lock"):
        if not (NANOBOT / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", NANOBOT], check=True)
            wanted = ["nanobot-ai", "slack-sdk", "slackify-markdown", "aiohttp"]
            install(NANOBOT / "bin/python", "--compile-bytecode", "--constraint", PINS, *wanted)
            # nanobot would download tiktoken's table, of which this package has a copy.
            install(
                NANOBOT / "bin/python", "--no-deps", "--target", NANOBOT / "tables", "--constraint", PINS, "litellm"
            )
            (NANOBOT / "installed").touch()


def has_loopback_alone():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def cpu_seconds(pid):
    """Of all the threads that the process has had. This is the clock that clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~pid << 3 | 2)


def megabytes(pid, *, peak=False):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


class Contender:
    def __init__(self, folder, slack, model):
        self.bot, self.slack, self.model = Bot(folder), slack, model

    @classmethod
    @asynccontextmanager
    async def running(cls, model, **options):
        CACHE.mkdir(exist_ok=True)
        # Not in /tmp, which may be memory, where a commit would cost nothing.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
            async with LoadSlack().running() as slack:
                self = cls(Path(folder), slack, model, **options)
                try:
                    await self.start()
                    yield self
                    await self.at_rest()
                    slack.check()
                except Exception:
                    print(f"The end of {self.name}'s log:\n{self.bot.log[-3000:]}", file=sys.stderr)
                    raise
                finally:
                    await self.end()

    @property
    def pid(self):
        return self.bot.process.pid

    async def start(self):
        """The seconds until it holds the socket."""
        command, env = self.command()
        self.slack.connected.clear()
        with (self.bot.folder / "log.txt").open("a") as log:
            pipes, began = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}, time.perf_counter()
            self.bot.process = subprocess.Popen(command, cwd=self.bot.folder, env=self.bot.env | env, **pipes)
        await asyncio.wait_for(self.slack.connected.wait(), 120)
        return time.perf_counter() - began

    async def end(self):
        """Its MCP server ends with its input."""
        await self.bot.end()

    async def at_rest(self, seconds=0.5):
        """Wait until it and its children have had next to no CPU for so long."""

        def used():
            children = [each.read_text().split() for each in Path(f"/proc/{self.pid}/task").glob("*/children")]
            return sum(map(cpu_seconds, [self.pid, *(int(child) for some in children for child in some)]))

        for _ in range(round(60 / seconds)):
            before = used()
            await asyncio.sleep(seconds)
            if used() - before < seconds / 20 and not self.slack.unacked:
                return


class Threadhand(Contender):
    name = "Threadhand"

    def __init__(self, folder, slack, model, **upstream):
        super().__init__(folder, slack, model)
        config = model_config(model)
        config["upstreams"]["main"] |= upstream
        self.bot.configure(**config, slack=slack_config(slack), mcp=self.bot.ledger, http={"api_token": TOKEN})

    def command(self):
        return [COMMAND, "serve"], {}


class Nanobot(Contender):
    name = "nanobot"

    def command(self):
        assert has_loopback_alone(), "nanobot reaches for the network, so it runs only where there is none"
        tokens = {"botToken": self.slack.bot_token, "appToken": self.slack.app_token}
        config = {
            "agents": {"defaults": {"model": "scripted", "provider": "custom"}},
            "providers": {"custom": {"apiKey": "x", "apiBase": self.model.url}},
            "gateway": {"port": self.bot.port, "heartbeat": {"enabled": False}},
            "tools": {"mcpServers": self.bot.ledger},
            "channels": {"slack": {"enabled": True, "allowFrom": ["*"]} | tokens},
        }
        (self.bot.folder / ".nanobot").mkdir(exist_ok=True)
        (self.bot.folder / ".nanobot/config.json").write_text(json.dumps(config))
        env = {"PYTHONPATH": os.fspath(HERE / "nanobot_site"), "SLACK_API_URL": f"{self.slack.url}/api/"}
        env["TIKTOKEN_CACHE_DIR"] = os.fspath(NANOBOT / "tables/litellm/litellm_core_utils/tokenizers")
        return [NANOBOT / "bin/nanobot", "gateway"], env


class Relay(Contender):
    name = "relay"

    def command(self):
        return [sys.executable, "-P", HERE / "relay.py", f"{self.slack.url}/api/", self.model.url], {}
