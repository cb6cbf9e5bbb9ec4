"""What the commands have in common."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bot.app.features import FEATURES
from bot.cli.main import build_cli
from bot.features.automation.feature import AutomationFeature
from bot.features.memory import store
from storage.engine import direct, migrate
from storage.open import UNFINISHED_RESTORE_FILE
from storage.records import Person
from tests.support.waiting import until

ON_WHAT_IS_STORED = (
    "login",
    "audit",
    "usage",
    "feedback",
    "export 1",
    "backup b.zip",
    "erase slack:U1 --yes",
    "keys rotate",
    "hooks list",
    "hooks show 1",
    "hooks replay 1",
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, whose log, signals and pace stay as they are."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("SLACK_", "MATRIX_", "THREADHAND_")):
            monkeypatch.delenv(name)
    for target in ("bot.monitoring.logs.configure", "sys.setswitchinterval", "signal.signal"):
        monkeypatch.setattr(target, lambda *_: None)
    return lambda line: asyncio.to_thread(CliRunner().invoke, build_cli(), line.split())


def remember(data_dir):
    data_dir.mkdir()
    with direct.transaction(direct.database_url(data_dir, None)) as conn:
        migrate.upgrade(conn)
        store.add(conn, store.Memory(0, "place:slack:C1", "a fact", Person("slack:UANA", "Ana"), 0))


@pytest.mark.parametrize("line", ON_WHAT_IS_STORED)
async def test_in_the_wrong_folder_a_command_says_so_and_makes_no_database(run, tmp_path, line):
    result = await run(line)
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert result.stderr.startswith(f"there is no database in {tmp_path / 'data'}: run this in the bot's folder")


async def test_a_restore_that_was_cut_off_is_not_taken_for_the_wrong_folder(run):
    Path("data").mkdir()
    Path("data", UNFINISHED_RESTORE_FILE).touch()
    assert "a restore was cut off" in (await run("audit")).stderr


async def test_a_backup_names_the_folder_that_is_missing(run, tmp_path):
    remember(tmp_path / "data")
    result = await run("backup gone/b.zip")
    assert (result.exit_code, result.stderr) == (2, "there is no folder gone; make it, or name another file\n")


async def test_ctrl_c_at_the_question_ends_an_erasure(bot):
    remember(bot.folder / "data")
    # A shell has its background jobs ignore the signal, and children inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    bot.spawn("erase", "slack:UANA", stdin=subprocess.PIPE)
    signal.signal(signal.SIGINT, before)
    with bot.process.stdin:
        await until(lambda: "Erase it for good?" in bot.log)
        bot.process.send_signal(signal.SIGINT)
        assert await until(bot.process.poll)
    assert bot.query("SELECT 1 FROM memories")


def test_a_feature_that_is_left_out_takes_its_command_and_its_section_with_it(tmp_path):
    (file := tmp_path / "threadhand.toml").write_text("[automation]\njobs_per_person = 1\n")
    cli = build_cli([feature for feature in FEATURES if feature is not AutomationFeature])
    assert "No such command" in CliRunner().invoke(cli, ["hooks", "list"]).stderr
    assert "automation: unknown key" in CliRunner().invoke(cli, ["audit", "--config", str(file)]).stderr
