"""The application in this process, with a tool whose effects can be counted."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest
import sqlalchemy as sa

from agent.tools.decorator import tool
from bot.app.application import run_app
from bot.config.base import Config
from channels.slack.channel import SlackChannel
from tests.support.config import Settings, add_tools
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until


class Site:
    """An installation in this process, which can be stopped and started. Its tool `pay` counts its effects."""

    def __init__(self, slack, model, folder, paid):
        self.slack, self.model, self.folder, self.paid = slack, model, folder, paid

    def config(self, name="data", **sections):
        (self.folder / name).mkdir(exist_ok=True)
        defaults = model_config(self.model) | {"data_dir": name, "slack": slack_config(self.slack)}
        return Config(Settings.model_validate(defaults | sections), self.folder, {})

    @asynccontextmanager
    async def serving(self, config):
        await until(lambda: not self.slack.courier.sockets)
        builders = {"slack": partial(SlackChannel, config.settings.slack.apps["slack"], account="slack")}
        async with run_app(config, builders) as self.app:
            await until(lambda: self.slack.courier.sockets)
            yield self.app

    async def say(self, text, **where):
        thread = await self.slack.mention(text, **where)
        await self.app.idle()
        return thread

    async def rows(self, sql):
        return await self.app.db.read(lambda conn: [tuple(row) for row in conn.execute(sa.text(sql))])

    async def aside(self, work, *arguments, **options):
        return await asyncio.to_thread(work, *arguments, **options)


def pays_when_asked(heard):
    if heard.is_task or heard.messages[-1]["role"] == "tool" or "pay " not in heard.last:
        return Say("Done.")
    return Say(Use("pay", whom=heard.last.rpartition("pay ")[2]))


@pytest.fixture
def site(slack, model, tmp_path, monkeypatch):
    paid = []

    @tool(read_only=False)
    async def pay(whom: str) -> str:
        """Pay someone."""
        paid.append(whom)
        return "paid"

    add_tools(monkeypatch, pay)
    monkeypatch.setattr("bot.app.application.DRAIN_SECONDS", 0)
    monkeypatch.setattr("bot.app.application.FLUSH_SECONDS", 0)
    monkeypatch.setattr("channels.slack.thread_reader.SETTLE_SECONDS", 0)
    model.script = pays_when_asked
    return Site(slack, model, tmp_path, paid)
