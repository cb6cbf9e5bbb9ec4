"""The disk quota of commands, and the cap on how many run at once."""

import shutil

import pytest
from pydantic import ValidationError

from storage.queries import turns
from tests.support import shells
from tests.support.config import Settings
from tests.support.fakes.model import Say
from tests.support.real.bot import model_config
from tests.support.shells import EVERY, SANDBOXES, run
from tests.support.waiting import until

backend, config, container = shells.backend, shells.config, shells.container
small_disk = shells.small_disk

MB = 2**20
ALLOW = [{"action": "allow"}]
WAIT = "until [ -e go ]; do sleep .05; done"


@pytest.mark.parametrize(
    "command",
    [
        "head -c 400M /dev/zero > big",
        "fallocate -l 400M big",
        "for n in {1..9}; do fallocate -l 50M big$n & done; wait",
        "head -c 400M /dev/zero | split -a 3 -b 100K - big",
        "for n in {1..30000}; do : > big$n; done",
        "for n in {3..9}; do eval exec $n'>big'; rm big; head -c 60M /dev/zero >&$n; done; sleep 100",
    ],
    ids=["one file", "fallocate", "many fallocates", "small files", "empty files", "deleted but open"],
)
async def test_a_command_that_would_fill_the_data_disk_fails_and_the_bot_goes_on(
    small_disk, start, use, slack, model, command
):
    app = await start(**model_config(model, tools=["shell"]), rules=ALLOW, data_dir=small_disk)
    [result] = await use(app, run(command))
    assert "disk quota" in result and shutil.disk_usage(small_disk).free > 5 * MB
    assert await use(app, run("find . -name 'big*' -delete; echo gone"), thread=use.thread) == ["gone\n"]
    assert await use(app, run("head -c 50M /dev/zero > fits; echo written")) == ["written\n"]


async def test_commands_at_once_and_one_after_another_leave_room_for_the_bot(small_disk, start, use, slack, model):
    app = await start(**model_config(model, tools=["shell"]), rules=ALLOW, data_dir=small_disk)
    model.script = lambda heard: Say("Done." if heard.results else run(f"head -c 400M /dev/zero > {heard.last[5:]}"))
    threads = [await slack.mention(f"big{number}", channel=f"C{number}") for number in range(12)]
    await app.idle()
    assert all("disk quota" in each.results[0] for each in model.heard if each.results)
    assert all("Done." in slack.finals(each) for each in threads)
    assert shutil.disk_usage(small_disk).free > 5 * MB


@EVERY
async def test_no_file_grows_past_the_quota(start, use, config, project):
    app = await start(**config(max_disk_megabytes=8))
    [result] = await use(app, run("head -c 20M /dev/zero > big"))
    assert (project / "big").stat().st_size == 8 * MB and ("quota of 8 MB" in result or "status 153" in result)


@SANDBOXES
async def test_files_count_together_even_when_deleted_and_another_commands_files_do_not_count(
    small_disk, start, slack, model, backend
):
    shell = backend | {"max_disk_megabytes": 8}
    app = await start(**model_config(model, tools=["shell"]), rules=ALLOW, data_dir=small_disk, shell=shell)
    hog = "for n in 3 4 5; do eval exec $n'>big'; rm big; head -c 5M /dev/zero >&$n; done; sleep 100"
    commands = {"wait": f": > waiting; {WAIT}; echo spared", "hog": hog}
    model.script = lambda heard: Say(heard.last) if heard.results else Say(run(commands[heard.last.split()[-1]]))
    innocent = await slack.mention("wait")
    [waiting] = await until(lambda: list(small_disk.glob("scratch/*/waiting")))
    guilty = await slack.mention("hog")
    await until(lambda: any("disk quota of 8 MB" in each for each in slack.finals(guilty)))
    waiting.with_name("go").touch()
    await app.idle()
    assert slack.finals(innocent) == ["spared"]


@pytest.mark.parametrize("folder", [".", "$HOME"])
async def test_a_runner_that_would_fill_the_data_disk_is_ended(small_disk, start, slack, model, runner_config, folder):
    app = await start(**model_config(model, runner=runner_config()), data_dir=small_disk)
    await slack.mention(f"sh for n in 1 2 3 4 5 6 7 8; do head -c 50M /dev/zero > {folder}/big$n; done | hang")
    await app.idle()
    assert any("disk quota" in each for each in slack.finals()) and shutil.disk_usage(small_disk).free > 5 * MB


async def test_a_runner_that_uses_too_much_memory_is_ended(start, slack, model, runner_config):
    app = await start(**model_config(model, runner=runner_config(max_megabytes=64)))
    await slack.mention("sh (head -c 100M /dev/zero; sleep 100)| tail -n 1")
    await app.idle()
    assert any("over 64 MB of memory" in each for each in slack.finals())


async def queue_up(app, slack, model, count):
    """Has that many threads call for a command. Returns when all calls have started, whether they run or wait."""
    before = len(await app.db.read(turns.all_active))
    threads = [await slack.mention("go", channel=f"C{number}") for number in range(count)]
    started = "SELECT count(*) FROM calls WHERE state = 'started'"
    await until(lambda: app.db.read(lambda conn: conn.exec_driver_sql(started).scalar() == before + count))
    return threads


async def test_of_40_commands_four_run_at_once_also_across_a_reload(start, configured, config, slack, model, project):
    command = f"mark=$(mktemp -p running); ls running | wc -l >> counts; {WAIT}; rm $mark"
    model.script = lambda heard: Say("Done.") if heard.results else Say(run(command))
    (project / "running").mkdir()
    app = await start(**config())
    await queue_up(app, slack, model, 20)
    await until(lambda: (project / "counts").exists() and "4" in (project / "counts").read_text())
    await app.reload(configured(**config()))
    await queue_up(app, slack, model, 20)
    (project / "go").touch()
    await until(lambda: len((project / "counts").read_text().split()) == 40)
    assert max(map(int, (project / "counts").read_text().split())) == 4


async def test_a_command_that_waits_can_be_stopped_and_is_known_not_to_have_run(start, config, slack, model, project):
    model.script = lambda heard: Say("Done.") if heard.results else Say(run(f"echo >> ran; {WAIT}"))
    app = await start(**config(max_running=1))
    await queue_up(app, slack, model, 1)
    await until((project / "ran").exists)
    [thread] = await queue_up(app, slack, model, 1)
    await slack.mention("!stop", thread=thread, channel="C0")
    assert await until(lambda: slack.finals(thread)) == ["Stopped by Ana."]
    (project / "go").touch()
    await app.idle()
    assert (project / "ran").read_text() == "\n" and not any("unknown" in each for each in slack.finals())


async def test_waiting_does_not_count_against_a_commands_time(start, config, slack, model, monkeypatch):
    monkeypatch.setattr("bot.features.project_tools.shell_tool._CLEANUP_SECONDS", 0)
    model.script = lambda heard: Say(heard.last) if heard.results else Say(run("sleep 1; echo done"))
    app = await start(**config(max_running=1, timeout="8s"))
    threads = [await slack.mention("go", channel=f"C{number}") for number in range(10)]
    await app.idle()
    assert [slack.finals(each) for each in threads] == [["done"]] * 10


def test_a_project_has_no_cap_of_its_own():
    with pytest.raises(ValidationError, match=r"set it under \[shell\]"):
        Settings.model_validate({"projects": {"site": {"path": "site", "shell": {"max_running": 9}}}})
