import sys
from functools import partial
from itertools import count

import pytest

from storage.open import open_database
from tests.system.crash.world import LIFE, World

SHORTER = {
    "bot.app.application.DRAIN_SECONDS": 0,
    "bot.app.application.FLUSH_SECONDS": 0,
    "agent.turn.draft.QUIET_SECONDS": 0.15,
    "bot.outbound.scheduler.PLACE_SECONDS": 0,
    "channels.slack.thread_reader.SETTLE_SECONDS": 0,
    "tests.support.fakes.slack_events.ACK_SECONDS": 1,
}


@pytest.fixture
def worlds(monkeypatch, tmp_path, seed_database):
    """Gives a function that makes a world, on SQLite or on the PostgreSQL that it is given."""

    async def open_mortal(*arguments, **options):
        return LIFE.get().wrap(await open_database(*arguments, **options))

    monkeypatch.setattr("bot.runtime.database.open_database", open_mortal)
    for name, value in SHORTER.items():
        monkeypatch.setattr(name, value)
    for name, module in list(sys.modules.items()):
        if name.startswith(("agent.", "bot.")) and getattr(module, "SWEEP_SECONDS", None) == 5:
            monkeypatch.setattr(module, "SWEEP_SECONDS", 0.5)

    numbers = count()

    def world(trail, script, database=None):
        (folder := tmp_path / str(next(numbers))).mkdir()
        seed_database(folder, database)
        return World(folder, database, trail, script)

    return world


@pytest.fixture
def new_database(request, kind):
    if kind == "sqlite":
        return lambda: None
    return partial(request.getfixturevalue("new_postgres_database"), migrated=True)
