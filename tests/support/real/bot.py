"""The installed `threadhand` command, run as a process of its own."""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile

import aiohttp

from tests.support.fakes.model import KEY
from tests.support.fakes.slack_events import SIGNING_SECRET
from tests.support.real import fork_client
from tests.support.real.programs import ROOT
from tests.support.waiting import free_port, until

COMMAND = Path(sys.executable).with_name("threadhand")
LEDGER = Path(__file__).with_name("mcp_ledger_server.py")


def toml(value, top=True):
    match value:
        case dict() if top:
            return "".join(f"{key} = {toml(item, top=False)}\n" for key, item in value.items())
        case dict():
            return "{" + ", ".join(f"{json.dumps(key)} = {toml(item, top=False)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(toml(item, top=False) for item in value) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def model_config(model, /, **agent):
    upstream = {"base_url": model.url, "api_key": KEY, "api": model.api}
    return {"upstreams": {"main": upstream}, "agents": {"default": {"model": "main/scripted"} | agent}}


def slack_config(slack, mode="socket"):
    secret = {"app_token": slack.app_token} if mode == "socket" else {"signing_secret": SIGNING_SECRET}
    return {"bot_token": slack.bot_token, "api_url": f"{slack.url}/api/"} | secret


def _piped(text):
    """For a text that fits into a pipe's buffer."""
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    return os.fdopen(reading)


class Bot:
    def __init__(self, folder, name="log", *, warm=False):
        """Replicas share a folder, and differ in their names. A `warm` one is forked with its imports done."""
        self.warm = warm
        self.folder = folder
        self.log_file = folder / f"{name}.txt"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self._link = None
        # Nothing of the developer's own, and a named model so that no local server is looked for.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "THREADHAND_MODEL": "demo"}
        self.env |= {"THREADHAND_PORT": str(self.port), "PYTHONPATH": str(ROOT)}

    def configure(self, **sections):
        (self.folder / "threadhand.toml").write_text(toml(sections))

    @property
    def ledger(self):
        script = [str(LEDGER), str(self.folder / "ledger.txt")]
        return {
            "ledger": {"command": sys.executable, "args": fork_client.arguments_for(*script) if self.warm else script}
        }

    @property
    def entries(self):
        book = self.folder / "ledger.txt"
        return book.read_text().splitlines() if book.exists() else []

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    @property
    def link(self):
        """The operator's login link. It is the same until the next start."""
        self._link = self._link or self._run([COMMAND, "login"], "").stdout.strip()
        return self._link

    def query(self, sql):
        with closing(sqlite3.connect(self.folder / "data/threadhand.db")) as conn, conn:
            return conn.execute(sql).fetchall()

    @property
    def _forks(self):
        return self.warm and self.env["PYTHONPATH"] == str(ROOT)

    def spawn(self, *arguments, **pipes):
        command = [COMMAND, *arguments]
        with self.log_file.open("a") as log, Path(os.devnull).open() as nothing:
            if self._forks and not pipes:
                self.process = fork_client.fork(command, self.folder, self.env, (nothing, log, log))
            else:
                pipes = {"stdin": nothing, "stdout": log, "stderr": log} | pipes
                self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes)

    async def run(self, *arguments, stdin=""):
        return await asyncio.to_thread(self._run, [COMMAND, *arguments], stdin)

    def _run(self, command, stdin):
        if not self._forks:
            options = {"cwd": self.folder, "env": self.env, "input": stdin, "capture_output": True, "text": True}
            return subprocess.run(command, timeout=90, **options)
        with _piped(stdin) as given, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
            code = fork_client.fork(command, self.folder, self.env, (given, out, err)).wait(90)
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(command, code, out.read(), err.read())

    async def start(self, ready=True):
        earlier = len(self.log)
        self.spawn("serve")

        def is_running():
            assert self.process.poll() is None, self.log
            return "Threadhand is running" in self.log[earlier:]

        await until(is_running)
        self._link = None
        if ready:
            await until(self.is_ready)

    async def is_ready(self):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.ok

    async def end(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            return await asyncio.to_thread(self.process.wait, 60)
        return None

    async def restart(self):
        await self.end()
        await self.start()

    async def settled(self):
        """Wait until nothing is left to handle, run or send. What has not happened by then never will."""
        busy = """SELECT 1 FROM inbox WHERE payload IS NOT NULL UNION SELECT 1 FROM posts WHERE shown < revision
                  UNION SELECT 1 FROM sessions WHERE wake_at < strftime('%s') + 2
                  UNION SELECT 1 FROM runs WHERE due_at < strftime('%s') + 2"""
        await until(lambda: not self.query(busy), 120)
