"""The example feature of CONTRIBUTING.md, added to a copy of the source as the page says, and then used."""

import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.manual import EXAMPLE_FEATURE, blocks
from tests.support.real.bot import model_config
from tests.support.real.programs import ROOT

MEANING = "Service level objective: the share of requests that must succeed."


@pytest.fixture
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for package in ("agent", "bot", "channels", "storage"):
        shutil.copytree(ROOT / package, copy / package)
    [list_line] = blocks(EXAMPLE_FEATURE, "")
    (copy / "bot/features/glossary").mkdir()
    for file in blocks(EXAMPLE_FEATURE, "python"):
        heading, _, code = file.partition("\n")
        (copy / heading.removeprefix("# ")).write_text(code)
    features = copy / "bot/app/features.py"
    features.write_text(features.read_text().replace("\n]\n", f"\n    {list_line}]\n", 1))
    return copy


async def test_one_folder_and_one_line_give_a_setting_a_tool_a_command_and_a_check(bot, model, source):
    [config] = blocks(EXAMPLE_FEATURE, "toml")
    bot.env["PYTHONPATH"] = str(source)
    bot.configure(**model_config(model), **tomllib.loads(config))
    model.script = lambda heard: Say(f"Found: {heard.results[-1]}" if heard.results else Use("define_term", term="SLO"))

    chat = await bot.run("chat", stdin="!define slo\n!help all\nWhat is an SLO?\n")
    assert chat.stdout.count(MEANING) == 2 and f"Found: {MEANING}" in chat.stdout, chat.stderr
    assert "!define TERM" in chat.stdout

    model.answers(Say("ok"))
    doctor = await bot.run("doctor")
    assert "no meaning is given for PIR" in doctor.stdout

    bot.configure(glosary={})
    assert "glosary: unknown key; did you mean glossary?" in (await bot.run("chat")).stderr


def test_the_example_passes_the_linter(source):
    for check in (["check"], ["format", "--check"]):
        command = [sys.executable, "-m", "ruff", *check, "--config", ROOT / "pyproject.toml", "bot/features/glossary"]
        result = subprocess.run(command, cwd=source, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
