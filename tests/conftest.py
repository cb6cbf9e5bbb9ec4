import gc
import shutil
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest
import structlog
from hypothesis import HealthCheck, settings

from storage.engine import direct, migrate
from storage.open import open_database
from tests.support.fakes.model import FakeModel
from tests.support.fakes.slack import FakeSlack
from tests.support.fakes.transcription import FakeTranscriber
from tests.support.real.bot import Bot
from tests.support.real.matrix_user import MatrixUser
from tests.support.real.postgres import postgres
from tests.support.real.programs import require
from tests.support.real.synapse import Account
from tests.support.real.synapse import synapse as start_synapse

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.ordering", "tests.support.app_fixtures"]


def pytest_collection_finish():
    """As the command does once it has started."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True)
def _plain_log():
    """structlog's default paints each traceback with its source and locals, which takes seconds."""
    renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(processors=[*structlog.get_config()["processors"][:-1], renderer])


@pytest.fixture(autouse=True)
def _allow_stalls(monkeypatch):
    """On a busy machine the test's own process can stall for seconds, and PostgreSQL would take it for frozen."""
    monkeypatch.setattr("storage.engine.postgres.FROZEN_SECONDS", 120)


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    with direct.transaction(direct.database_url(folder, None)) as conn:
        migrate.upgrade(conn)
    return folder / direct.SQLITE_FILE


@pytest.fixture
def seed_database(request, migrated_sqlite):
    """Gives a data folder an empty SQLite database that is migrated already, as after an earlier start."""

    def seed(folder, url):
        if not (url or request.node.get_closest_marker("unmigrated") or (folder / direct.SQLITE_FILE).exists()):
            shutil.copy(migrated_sqlite, folder)

    return seed


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as new_database:
        yield new_database


@pytest.fixture
def new_postgres_database(postgres_server):
    """They are dropped while they are still in memory. Kept, they come to gigabytes of writing."""
    yield postgres_server
    postgres_server.drop_all()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    if request.param == "sqlite":
        return None
    return request.getfixturevalue("new_postgres_database")(migrated=not request.node.get_closest_marker("unmigrated"))


@pytest.fixture
async def db(tmp_path, database_url, seed_database):
    seed_database(tmp_path, database_url)
    database = await open_database(tmp_path, database_url)
    yield database
    await database.close()


@pytest.fixture
async def model(request):
    async with FakeModel(getattr(request, "param", "chat")).running() as fake:
        yield fake
    assert not fake.violations


@pytest.fixture
async def slack():
    async with FakeSlack().running() as fake:
        yield fake
    assert not fake.violations


@pytest.fixture
async def bot(tmp_path, request):
    process = Bot(tmp_path, warm=not request.node.get_closest_marker("cold"))
    yield process
    await process.end()
    print(process.log)
    assert "Traceback" not in process.log


@pytest.fixture(scope="session")
async def synapse(tmp_path_factory):
    async with start_synapse(tmp_path_factory.mktemp("synapse")) as server:
        yield server


@dataclass
class MatrixTeam:
    hand: Account
    ana: MatrixUser
    ben: MatrixUser
    config: dict


@pytest.fixture
async def team(synapse, tmp_path):
    """Fresh Matrix accounts: one for the bot, and two people who are online."""
    hand = await synapse.register("Hand")
    async with AsyncExitStack() as stack:
        people = [MatrixUser(synapse, await synapse.register(name), hand.user_id, tmp_path) for name in ("Ana", "Ben")]
        for person in people:
            await synapse.lift_limit(person.account)
            await stack.enter_async_context(person.online())
        matrix = {"homeserver": synapse.url, "user_id": hand.user_id, "password": hand.password}
        yield MatrixTeam(hand, *people, {"matrix": matrix, "access": {"users": [f"matrix:{p.id}" for p in people]}})


@pytest.fixture
async def ears():
    async with FakeTranscriber().running() as fake:
        yield fake


@pytest.fixture
async def page():
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=60_000)
    program = require("chromium", "chromium-browser", "google-chrome", package="chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        context = await browser.new_context(viewport={"width": 1040, "height": 760}, device_scale_factor=1.5)
        tab = await context.new_page()
        errors = []
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield tab
        await browser.close()
    assert not errors
