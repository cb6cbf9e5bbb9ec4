import asyncio
import signal
from contextlib import suppress

import psycopg
import pytest

from bot.app.application import run_app
from bot.cli.serve import channel_builders
from bot.config.base import Config
from tests.support.config import Settings
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.waiting import until


@pytest.fixture
def url(new_postgres_database, request):
    return new_postgres_database(migrated=not request.node.get_closest_marker("unmigrated"))


@pytest.fixture
def sql(url):
    def sql(query, *values):
        with psycopg.connect(url, autocommit=True) as conn:
            cursor = conn.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    return sql


@pytest.fixture
def settled(sql):
    busy = """SELECT 1 FROM inbox WHERE payload IS NOT NULL UNION SELECT 1 FROM posts WHERE shown < revision
              UNION SELECT 1 FROM sessions WHERE wake_at < extract(epoch FROM now()) + 2
              UNION SELECT 1 FROM runs WHERE due_at < extract(epoch FROM now()) + 2"""
    return lambda: until(lambda: not sql(busy))


@pytest.fixture
async def replica(slack, model, url, tmp_path, monkeypatch):
    """Starts one in this process."""
    monkeypatch.setattr("bot.app.application.DRAIN_SECONDS", 0)
    monkeypatch.setattr("bot.app.application.FLUSH_SECONDS", 0)
    apps, tasks = asyncio.Queue(), []

    async def run(config, may_hold_accounts):
        async with run_app(config, channel_builders(config), may_hold_accounts=may_hold_accounts) as app:
            apps.put_nowait(app)
            await asyncio.Future()

    async def stop(task):
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def replica(*, worker=False, **sections):
        defaults = model_config(model) | {"data_dir": tmp_path, "database": url, "slack": slack_config(slack)}
        config = Config(Settings.model_validate(defaults | sections), tmp_path, {})
        tasks.append(task := asyncio.create_task(run(config, not worker)))
        await until(lambda: not apps.empty() or (task.done() and task.result()))
        app = apps.get_nowait()
        app.stop = lambda: stop(task)
        await until(lambda: worker or app.runtime.health.ready)
        return app

    yield replica
    for task in tasks:
        await stop(task)


@pytest.fixture
async def processes(slack, model, url, tmp_path):
    """Three of the command, configured and not yet started."""
    bots = [Bot(tmp_path, name, warm=True) for name in ("first", "second", "third")]
    rules = [{"tools": ["ledger__append"], "action": "allow"}]
    sections = {"database": url, "cluster": {"dead_after": 4}, "mcp": bots[0].ledger, "rules": rules}
    bots[0].configure(**model_config(model), slack=slack_config(slack), **sections)
    yield bots
    for bot in bots:
        await bot.end(signal.SIGKILL)
        print(bot.log)
    assert not any("Traceback" in bot.log for bot in bots)
