import asyncio
import os
import pty
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent.permissions.directory import UserDirectory
from bot.cli.main import build_cli
from storage.records import Person
from tests.support.config import load_config
from tests.support.fakes.model import KEY
from tests.support.waiting import until

MATRIX = ("--matrix-homeserver", "https://m.example.org", "--matrix-user", "@hand:example.org")


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("SLACK_", "MATRIX_", "OPENAI_", "THREADHAND_", "MODEL_")):
            monkeypatch.delenv(name)
    return lambda *options, **env: CliRunner().invoke(build_cli(), ["init", *options], env=env)


def test_a_script_gets_a_config_and_its_secrets_in_a_private_dotenv(init):
    Path(".env").write_bytes(b"\xef\xbb\xbfOTHER=1\r\n")
    password = 'a "b" #c\\ $d'
    env = {"SLACK_BOT_TOKEN": '"xoxb-1"', "SLACK_APP_TOKEN": "xapp-1", "OPENAI_API_KEY": "sk-1"}
    options = ("--model", "a/b:c", "--admin", "U0BOSS", "--public-url", "https://hand.example.org/")
    options += ("--users", "slack:*, @ana:example.org")
    assert init(*options, *MATRIX, **env, MATRIX_PASSWORD=password).exit_code == 0
    settings = (config := load_config(None, {})).settings
    assert (settings.agents["default"].model, settings.http.url(0)) == ("main/a/b:c", "https://hand.example.org")
    assert settings.access.admins == ("slack:U0BOSS",)
    assert settings.access.users == ("slack:*", "matrix:@ana:example.org")
    assert config.secrets == {"xoxb-1", "xapp-1", "sk-1", password} and config.env["OTHER"] == "1"
    assert not any(secret in Path("threadhand.toml").read_text() for secret in config.secrets)
    assert Path(".env").stat().st_mode & 0o777 == 0o600


def test_with_no_answers_the_config_works_and_filling_in_the_tokens_turns_slack_on(init):
    said = init("--config", "etc/hand.toml").output
    assert "https://api.slack.com/apps?new_app=1" in said and '"socket_mode_enabled": true' in said
    assert "Still to fill in there: SLACK_APP_TOKEN, SLACK_BOT_TOKEN." in said
    assert load_config(Path("etc/hand.toml"), {}).settings.slack is None
    Path("etc/.env").write_text(Path("etc/.env").read_text().replace('""', "xapp-1", 1).replace('""', "xoxb-1"))
    assert list(load_config(Path("etc/hand.toml"), {}).settings.slack.apps) == ["slack"]


def test_the_next_step_is_a_command_that_can_be_typed(init, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [".venv/bin/threadhand", "init"])
    assert "Next: `.venv/bin/threadhand doctor`" in init(PATH=str(tmp_path)).output
    Path("threadhand").touch(0o700)
    assert "Next: `threadhand doctor`" in init("--force", PATH=str(tmp_path)).output


def test_a_config_is_replaced_only_when_asked_to(init):
    Path("threadhand.toml").write_text("# mine")
    refused = init()
    assert (refused.exit_code, Path("threadhand.toml").read_text(), Path(".env").exists()) == (2, "# mine", False)
    assert init("--force", "--no-slack", "--admin", "@ana:example.org").exit_code == 0
    assert load_config(None, {}).settings.access.admins == ("matrix:@ana:example.org",)


@pytest.mark.parametrize("people", [("--admin", "@ana:example.org"), ("--users", "matrix:*:example.org")])
def test_a_config_for_matrix_lets_in_the_people_named_and_no_other_server(init, people):
    assert init(*MATRIX, *people, MATRIX_PASSWORD="secret").exit_code == 0
    directory = UserDirectory(load_config(None, {}).settings.access, {}, {})
    assert directory.admits(Person("matrix:@ana:example.org", "Ana"))
    assert not directory.admits(Person("matrix:@ana:elsewhere.example", "Ana"))


def test_the_key_for_one_server_is_not_given_to_another(init):
    init("--model", "m", "--base-url", "https://other.example.org/v1", OPENAI_API_KEY="sk-1")
    assert load_config(None, {"OPENAI_API_KEY": "sk-1"}).settings.upstreams["main"].api_key is None


@pytest.mark.parametrize(
    ("options", "env", "named"),
    [
        (("--admin", "ana"), {}, "--admin"),
        (("--admin", "slack:*"), {}, "--admin"),
        (("--users", "role:x"), {}, "--users"),
        (("--public-url", "hand.example.org"), {}, "--public-url"),
        (("--base-url", "https://other.example.org/v1"), {}, "--model"),
        (MATRIX[:2], {}, "--matrix-user"),
        (MATRIX, {}, "matrix:*:example.org"),
        ((*MATRIX, "--slack", "--admin", "U0BOSS"), {}, "matrix:*:example.org"),
        ((*MATRIX, "--slack", "--users", "@ana:example.org"), {}, "slack:*"),
        ((), {"SLACK_BOT_TOKEN": "xapp-1", "SLACK_APP_TOKEN": "xoxb-1"}, "swapped"),
    ],
)
def test_a_bad_answer_is_named_and_nothing_is_written(init, tmp_path, options, env, named):
    result = init(*options, **env)
    assert result.exit_code == 2 and named in result.stderr and not list(tmp_path.iterdir())


async def test_in_a_terminal_it_asks_until_an_answer_is_sound_and_hides_secrets(bot, model):
    bot.configure()
    ours, theirs = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    bot.spawn("init", stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    talk = [("Replace it?", "y"), ("Model", "scripted"), ("base URL", model.url), ("API key", KEY), ("Use Slack?", "")]
    talk += [("xapp- token", "xoxb-mine"), ("xapp- token", ' "xapp-mine" '), ("xoxb- token", "xoxb-mine")]
    talk += [("Use Matrix?", ""), ("First admin", "Ana"), ("First admin", "UANA"), ("Public URL", "https://h.example")]
    seen = 0
    try:
        for question, answer in [*talk, ("Next:", "")]:
            seen = await until(lambda q=question, at=seen: screen.find(q.encode(), at) + 1)
            os.write(ours, f"{answer}\n".encode())
    finally:
        loop.remove_reader(ours)
    assert await asyncio.to_thread(bot.process.wait, 60) == 0
    for end in (ours, theirs):
        os.close(end)
    assert b"the two are swapped" in screen and b"-mine" not in screen and KEY.encode() not in screen
    config = load_config(bot.folder / "threadhand.toml", {})
    assert config.secrets >= {KEY, "xapp-mine", "xoxb-mine"} and config.settings.access.admins == ("slack:UANA",)
    assert config.settings.http.url(0) == "https://h.example"
