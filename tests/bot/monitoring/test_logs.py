"""What the log shows and hides, on standard error and in its file."""

import json
import logging

import pytest
import structlog
from aiohttp import web

from bot.config.base import StartError
from bot.monitoring import logs
from tests.support.fakes.model import KEY, Say

FORGED = "x\n2026-01-01 00:00:00 [info] forged\r\x1b[2J\x9b\u2028\u202e\ud800"
log = structlog.get_logger()


@pytest.fixture
def logged(configured, tmp_path, monkeypatch):
    """Sets the log up as a server does, and gives a reader of its file."""
    monkeypatch.setattr(logging.root, "handlers", [])

    def logged(*secrets, **settings):
        config = configured(log={"file": "logs/bot.log"} | settings)
        logs.configure_server(config, {*config.secrets, *secrets})
        return lambda: [json.loads(line) for line in (tmp_path / "logs/bot.log").read_text().splitlines()]

    yield logged
    logging.captureWarnings(False)
    structlog.reset_defaults()
    for handler in logging.root.handlers:
        handler.close()


def test_no_text_can_forge_a_line_or_steer_a_terminal(logged, capsys):
    file = logged()
    log.warning(FORGED, name=FORGED, bare="\x1b[2J", names=[FORGED])
    logging.getLogger("slack_sdk").error("%s", FORGED, exc_info=ValueError(FORGED))
    shown = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in shown)
    assert [line.startswith("  | ") for line in shown] == [False, False, True, True]
    assert [entry["event"] for entry in file()] == [FORGED, FORGED]


@pytest.mark.parametrize("format", ["text", "json"])
def test_secrets_are_blanked_wherever_they_stand(logged, capsys, format):
    odd = 'pa"ss\\wörd\nline-two'
    file = logged(odd, format=format, message_text=True)
    log.warning(f"ours {KEY}", nested={"a": [odd]}, listed=[odd], exc_info=ValueError(KEY))
    for text in (capsys.readouterr().err, json.dumps(file())):
        assert text.count("[secret]") == 4 and KEY not in text and "line-two" not in text


@pytest.mark.parametrize("wanted", [False, True])
def test_message_text_is_logged_only_if_asked_for(logged, capsys, wanted):
    file, said = logged(message_text=wanted), "pelican"
    try:
        try:
            int(said)
        except ValueError as error:
            raise ExceptionGroup(said, [KeyError(said)]) from error
    except Exception:
        log.exception("a tool crashed", text=said, detail=said)
    [entry] = file()
    assert all(name in entry["exception"] for name in ("ValueError", "KeyError", "test_logs.py"))
    assert (said in json.dumps(entry), said in capsys.readouterr().err) == (wanted, wanted)


def test_the_file_is_private_and_rotates(logged, tmp_path):
    file = logged(max_megabytes=0.001, keep=2, level="warning")
    for number in range(100):
        log.warning("again", number=number)
        log.info("too slight")
    files = sorted((tmp_path / "logs").iterdir())
    assert [each.name for each in files] == ["bot.log", "bot.log.1", "bot.log.2"] and file()[-1]["number"] == 99
    assert all(each.stat().st_size <= 1000 and each.stat().st_mode & 0o077 == 0 for each in files)


def test_a_file_that_cannot_be_written_is_named_and_changes_nothing(logged):
    file = logged()
    with pytest.raises(StartError, match=r"log\.file: can't write to .*logs: Is a directory"):
        logged(file="logs")
    log.info("still here")
    assert file()[0]["event"] == "still here"


async def test_a_turns_lines_have_its_ids_and_not_what_a_server_quotes_of_it(logged, start, slack, model):
    file, app = logged(), await start()
    model.answers(Say("Hello."))
    thread = await slack.mention("pelican")
    await app.idle()
    model.script = lambda heard: web.json_response({"error": {"message": f"Extra inputs: {heard.said!r}"}}, status=422)
    await slack.mention("the albatross is\nour new café, it's true", thread=thread)
    await app.idle()
    lines = {each["event"]: each for each in file()}
    call, turn = lines["a model call failed"], lines["a turn ended"]
    assert (call["session"], call["turn"]) == (turn["session"], turn["turn"]) and turn["turn"] in slack.finals()[-1]
    assert "Extra inputs" in call["said"] and "[…]" in call["said"]
    assert not any(word in str(file()) for word in ("pelican", "albatross", "café"))
