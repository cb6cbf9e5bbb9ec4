"""The fixtures that start the application, or only its turn machine, in the test's process."""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from bot.app.application import run_app
from bot.config.base import Config
from channels.slack.channel import SlackChannel
from channels.web import WebChannel
from tests.support.config import Settings
from tests.support.fakes.model import Say
from tests.support.real.bot import model_config, slack_config
from tests.support.real.programs import ROOT, require
from tests.support.real.site import site as site
from tests.support.turn_rig import Rig, chat_model
from tests.support.waiting import until


@pytest.fixture
def configured(slack, model, tmp_path, request, seed_database):
    url = request.getfixturevalue("new_postgres_database")() if os.environ.get("ON_POSTGRESQL") else None

    def configured(**sections):
        defaults = model_config(model) | {"data_dir": tmp_path, "slack": slack_config(slack), "database": url}
        config = Config(Settings.model_validate(defaults | sections), tmp_path, {})
        if "data_dir" not in sections:
            seed_database(tmp_path, config.settings.database)
        return config

    return configured


@pytest.fixture
async def start(slack, configured, monkeypatch):
    """Starts the application in this process, connected to the Slack fake."""
    monkeypatch.setattr("bot.app.application.DRAIN_SECONDS", 0)
    monkeypatch.setattr("bot.app.application.FLUSH_SECONDS", 0)
    apps, tasks = asyncio.Queue(), []

    async def run(config):
        accounts = config.settings.slack.apps
        builders = {name: partial(SlackChannel, each, account=name) for name, each in accounts.items()}
        async with run_app(config, builders | {"web": WebChannel}) as app:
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


@pytest.fixture
def use(slack, model):
    """Has the model make these calls for a message, and gives their results, or None while the turn waits."""

    async def use(app, *calls, text="go", **where):
        model.script = lambda heard: (
            Say("Done.")
            if heard.is_task or heard.messages[-1]["role"] == "tool" or "came with the result" in heard.last
            else Say(*calls)
        )
        before = len(model.heard)
        use.thread = await slack.mention(text, **where)
        await app.idle()
        return model.heard[-1].results[-len(calls) :] if len(model.heard) > before + 1 else None

    return use


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "site").mkdir()
    return folder


@pytest.fixture
def runner_config(tmp_path_factory):
    require("bwrap", package="bubblewrap")
    python, script = (
        Path(sys.executable).resolve(),
        shutil.copy(ROOT / "tests/support/real/scripted_runner.py", tmp_path_factory.mktemp("program")),
    )

    def runner_config(*flags, **settings):
        args = ["-S", script, *flags, str(os.getpid())]
        return {"command": str(python), "args": args, "read_only": [python.parents[1], script]} | settings

    return runner_config


@pytest.fixture
async def rig(db, model):
    async with chat_model(model) as client:
        rig = Rig(db, client)
        yield rig
        await rig.crash()
