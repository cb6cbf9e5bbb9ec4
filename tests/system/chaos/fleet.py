"""The bot's processes, with their database and the ledger that outlives them."""

import asyncio
import signal
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import sqlalchemy as sa

from agent.turn.machine import MAX_RECOVERIES
from storage.engine.direct import database_url
from tests.support.real.bot import LEDGER, Bot
from tests.support.real.postgres import postgres
from tests.support.waiting import free_port, until

REPLICAS = 3


class Fleet:
    def __init__(self, folder, *, cluster, broken):
        self.bots = [Bot(folder / f"replica{number}") for number in range(REPLICAS if cluster else 1)]
        self.postgres = self._engine = None
        self._folder, self._cluster = folder, cluster
        for bot in self.bots:
            bot.folder.mkdir()
            bot.env |= {"PYTHONPATH": str(Path(__file__).with_name("broken"))} if broken else {}

    @property
    def entries(self):
        return (self._folder / "ledger.txt").read_text().splitlines()

    @asynccontextmanager
    async def running(self, dead_after, **sections):
        with ExitStack() as stack:
            sections |= {"data_dir": self._folder / "data", "mcp": {"ledger": {"url": await self._ledger(stack)}}}
            if self._cluster:
                self.postgres = stack.enter_context(postgres(durable=True))
                sections |= {"database": self.postgres(), "cluster": {"dead_after": dead_after}}
            url = database_url(sections["data_dir"], sections.get("database"))
            self._engine = sa.create_engine(url, poolclass=sa.NullPool)
            try:
                for bot in self.bots:
                    bot.configure(**sections)
                await asyncio.gather(*(bot.start() for bot in self.bots))
                yield self
            finally:
                await asyncio.gather(*(bot.end() for bot in self.bots))

    async def running_turns(self):
        """Each with its session's epoch, which changes when another owner takes it up."""
        return await self._query(
            "SELECT turns.id, epoch FROM turns JOIN sessions ON sessions.id = session_id WHERE state = 'running'"
        )

    async def can_take_a_blow(self):
        """Not while a turn is on its last try. Cut off once more in a row, it would rightly give up."""
        return not await self._query(f"SELECT 1 FROM turns WHERE ended_at IS NULL AND recoveries >= {MAX_RECOVERIES}")

    async def is_idle(self):
        return not await self._query(
            """SELECT 1 FROM inbox WHERE payload IS NOT NULL UNION SELECT 1 FROM posts WHERE shown < revision
               UNION SELECT 1 FROM sessions WHERE wake_at IS NOT NULL UNION SELECT 1 FROM runs WHERE ended_at IS NULL"""
        )

    def holder_of(self, platform):
        """By what the replicas last logged. It may be out of date, and serves only to aim."""

        def took_it_at(bot):
            return max((line for line in bot.log.splitlines() if f"{platform} is connected" in line), default="")

        return max(self.bots, key=took_it_at)

    async def _query(self, sql):
        def read():
            with self._engine.connect() as conn:
                return {tuple(row) for row in conn.exec_driver_sql(sql)}

        return await asyncio.to_thread(read)

    async def freeze(self, bot, meanwhile):
        bot.process.send_signal(signal.SIGSTOP)
        try:
            return await meanwhile
        finally:
            bot.process.send_signal(signal.SIGCONT)

    async def _ledger(self, stack):
        (book := self._folder / "ledger.txt").touch()
        port, log = free_port(), stack.enter_context((self._folder / "ledger.log").open("w"))
        server = stack.enter_context(
            subprocess.Popen([sys.executable, LEDGER, book, str(port)], stdout=log, stderr=log)
        )
        stack.callback(server.kill)

        async def listens():
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}/"):
                    return True

        await until(listens)
        return f"http://127.0.0.1:{port}/mcp"
