"""The extension of docs/extending.md, taken from that page and installed beside the real command."""

import os
import re
import tomllib

import pytest

from bot import extending
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.real.programs import ROOT
from tests.support.waiting import until

PAGE = (ROOT / "docs/extending.md").read_text()


def blocks(language):
    return "\n\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def installed(bot, tmp_path):
    site = tmp_path / "site-packages"
    project = tomllib.loads(blocks("ini"))["project"]
    name, version = project["name"], project["version"]
    (info := site / f"{name}-{version}.dist-info").mkdir(parents=True)
    (site / "acme.py").write_text(blocks("python"))
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    bot.env["PYTHONPATH"] += f"{os.pathsep}{site}"


@pytest.fixture
async def ask(bot, model, installed, tmp_path):
    """Leaves a message in the page's channel, and gives the answers that it gets there."""
    (mailbox := tmp_path / "mailbox").mkdir()
    bot.env["MAILBOX"] = str(mailbox)
    bot.configure(**model_config(model), **tomllib.loads(blocks("toml")))
    model.script = lambda heard: Say(heard.results[-1] if heard.results else Use("word_count", text=heard.last))
    await bot.start()

    async def ask(text):
        (draft := mailbox / "draft").write_text(text)
        message = draft.rename(mailbox / "ana.1.ask")
        await until(lambda: not message.exists())
        await bot.settled()
        await until(lambda: list(mailbox.glob("ana.*.md")))
        return [each.read_text() for each in mailbox.glob("ana.*.md")]

    return ask


async def test_the_tool_is_called_and_the_channel_gets_the_answer(ask, model):
    answers = await ask("one two three")

    assert answers == [f"{len(model.heard[0].last.split())} words"]
    assert "one two three" in model.heard[0].last and "word_count" in model.heard[0].tools


async def test_the_hook_vetoes_a_call(ask, model):
    await ask("CONFIDENTIAL plans")

    assert model.heard[-1].results == [
        "Not run: the hook keep_confidential vetoed it: Confidential text may not go to a tool."
    ]


async def test_a_name_that_is_not_installed_is_a_clear_error_at_the_start(bot, installed):
    bot.configure(extensions={"acne": {}})

    ended = await bot.run("serve")

    assert ended.returncode == 2 and "Traceback" not in ended.stderr
    assert "extensions.acne: no installed package has an entry point of that name" in ended.stderr


def test_the_page_imports_only_the_public_api():
    ours = re.findall(r"^from ((?:agent|bot|channels|storage)\S*) import (.+)", blocks("python"), re.MULTILINE)

    assert {module for module, _ in ours} == {"bot.extending"}
    assert {name for _, names in ours for name in names.split(", ")} <= set(extending.__all__)
