import asyncio
from contextlib import suppress
from functools import partial

import pytest

from bot.app import running
from bot.config import Config
from bot.settings import Settings
from channels.slack.channel import SlackChannel
from channels.web import WebChannel
from tests.real.bot import model_config, slack_config
from tests.waiting import until


@pytest.fixture
def configured(slack, model, tmp_path):
    def configured(**sections):
        defaults = model_config(model) | {"data_dir": tmp_path, "slack": slack_config(slack)}
        return Config(Settings.model_validate(defaults | sections), tmp_path, {})

    return configured


@pytest.fixture
async def start(slack, configured, monkeypatch):
    """Starts the application in this process, connected to the Slack fake."""
    monkeypatch.setattr("bot.app.DRAIN_SECONDS", 0)
    monkeypatch.setattr("bot.app.FLUSH_SECONDS", 0)
    apps, tasks = asyncio.Queue(), []

    async def run(config):
        accounts = config.settings.slack.apps
        builders = {name: partial(SlackChannel, each, account=name) for name, each in accounts.items()}
        async with running(config, builders | {"web": WebChannel}) as app:
            apps.put_nowait(app)
            await asyncio.Future()

    async def start(**sections):
        tasks.append(asyncio.create_task(run(configured(**sections))))
        await until(lambda: (slack.courier.sockets and not apps.empty()) or tasks[-1].done())
        return apps.get_nowait()

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
