"""The manual is held to the code: its links, its examples, and the names and defaults that it gives."""

import ast
import json
import os
import re
import shlex
import subprocess
import tomllib
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Annotated, get_args

import pytest
import typer
import yaml
from pydantic import BaseModel, TypeAdapter

from bot.cli.main import build_cli
from bot.features.skills import loader
from tests.support.config import Settings, load_config
from tests.support.manual import PAGES, blocks, cells, prose, spans
from tests.support.real.programs import ROOT

REFERENCE = PAGES["docs/configuration.md"]
CLI = typer.main.get_command(build_cli())
NO_KEYS = {"matrix.to", "mcp.json"}
PACKAGES = ("agent", "bot", "channels", "storage")


def faults(check):
    """What `check` yields for each page."""
    return [f"{name}: {each}" for name, text in PAGES.items() for each in check(name, text)]


@cache
def source():
    return "\n".join(file.read_text() for each in PACKAGES for file in (ROOT / each).rglob("*.py"))


def links(text):
    found = re.findall(r'\]\(([^)\s]+)\)|<img src="([^"]+)"', re.sub(r"`[^`]*`", "", prose(text)))
    return [link for pair in found if not (link := "".join(pair)).startswith("http")]


def follow(page, link):
    path, _, anchor = link.partition("#")
    return os.path.normpath(Path(page).parent / path) if path else page, anchor


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.+)", prose(text))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    def check(name, text):
        for link in links(text):
            target, anchor = follow(name, link)
            if not (ROOT / target).exists() or (anchor and anchor not in anchors(PAGES[target])):
                yield link

    assert faults(check) == []


def test_the_readme_lists_every_page():
    assert PAGES.keys() - links(PAGES["README.md"].partition("## Manual")[2]) == {"README.md"}


def test_every_file_that_a_page_or_a_message_names_exists():
    pattern = rf"(?:{'|'.join(PACKAGES)}|tests|examples|deploy)/[\w./-]+"
    named = faults(lambda _, text: (e for e in spans(text) if re.fullmatch(pattern, e) and not (ROOT / e).exists()))
    assert named + [each for each in re.findall(r"\bdocs/[\w-]+\.md", source()) if each not in PAGES] == []


def test_every_row_has_the_columns_of_its_table():
    def check(_, text):
        for table in re.findall(r"(?m)(?:^\|.*\n)+", prose(text)):
            head, *rows = table.splitlines()
            yield from (row for row in rows if len(cells(row)) != len(cells(head)))

    assert faults(check) == []


def check_shell(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("language", "parse"),
    [("json", json.loads), ("yaml", yaml.safe_load), ("python", ast.parse), ("sh", check_shell)],
)
def test_every_block_is_what_it_says_it_is(language, parse):
    assert [parse(block) for text in PAGES.values() for block in blocks(text, language)]


def test_no_block_is_in_a_language_that_no_test_reads():
    read = {"", "toml", "ini", "json", "yaml", "python", "sh", "console", "markdown"}
    assert faults(lambda _, text: set(re.findall(r"(?m)^ *```(\w*)$", text)) - read) == []


def test_the_skill_is_found(tmp_path):
    [skill] = blocks(PAGES["docs/tools.md"], "markdown")
    (tmp_path / "postmortem").mkdir()
    (tmp_path / "postmortem/SKILL.md").write_text(skill)
    assert list(loader.find_skills([tmp_path])) == ["postmortem"]


@pytest.mark.parametrize("platform", ["slack", "matrix"])
def test_the_dotenv_of_a_set_up_turns_its_platform_on(platform, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"(?m)^[A-Z_]+=\S+$", "".join(blocks(PAGES[f"docs/{platform}.md"], "sh")))
    (tmp_path / ".env").write_text("\n".join(lines))
    assert platform in load_config(None, {}).settings.platforms


def shell_lines(text):
    script = "".join(blocks(text, "sh", "console")).replace("\\\n", " ")
    return [*script.splitlines(), *spans(text)]


def options_of(command):
    return {name: each for each in command.params for name in (*each.opts, *each.secondary_opts) if name[0] == "-"}


def slips_in(words):
    command = CLI
    while words and hasattr(command, "commands") and words[0][0] not in "-…":
        if not (command := command.commands.get(name := words.pop(0))):
            yield f"no command {name}"
            return
    options = options_of(command)
    for word, value in zip(words, [*words[1:], ""], strict=False):
        if word[0] != "-" or word in ("-", "--help"):
            continue
        if word not in options:
            yield f"no option {word}"
        elif isinstance(usual := options[word].default, Enum) and value.islower() and value not in list(type(usual)):
            yield f"no choice {value}"


def test_every_command_line_has_its_command_and_its_options():
    # The last `threadhand` that stands where a program does. Before it may be a user's or a service's name.
    pattern = r"(?:^\s*|\$ |\| |bin/|exec threadhand |=\S+ +|run --rm )threadhand ([a-z-][^|>#;]*)"
    lines = {name: [m for line in shell_lines(text) for m in re.findall(pattern, line)] for name, text in PAGES.items()}
    assert sum(map(len, lines.values())) > 50

    def check(name, _):
        for line in lines[name]:
            yield from (f"{line}: {slip}" for slip in slips_in(shlex.split(re.sub(r"[][]", "", line))))

    assert faults(check) == []


def leaves(command, path="threadhand"):
    if not hasattr(command, "commands"):
        yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from leaves(each, f"{path} {name}")


def test_the_reference_has_every_command_with_its_options():
    missing = []
    for path, command in leaves(CLI):
        [row] = re.findall(rf"(?m)^\| `(?:{path}\b|{path.rpartition(' ')[0]} …).*", REFERENCE)
        told = row + "".join(PAGES[follow("docs/configuration.md", each)[0]] for each in links(cells(row)[-1]))
        wanted = [path, *(each.opts[0] for each in options_of(command).values() if each.name != "config")]
        missing += [f"{path}: {each}" for each in wanted if each not in told]
    assert missing == []


def test_every_target_of_make_and_every_extra_exists():
    targets = re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    def check(_, text):
        lines = "\n".join(shell_lines(text))
        yield from set(re.findall(r"(?m)^make ([a-z-]+)", lines)).difference(targets)
        named = re.findall(r"'\.\[([\w,]+)\]'", lines) + re.findall(r"extra(?:\]\(\S+\))?\s`(\w+)`", text)
        yield from {each for some in named for each in some.split(",")} - extras.keys()

    assert faults(check) == []
    listed = re.findall(r"(?m)^\| `(\w+)`", PAGES["docs/install.md"].partition("## Extras")[2].partition("##")[0])
    assert set(listed) == extras.keys() - {"all", "dev", "live"}


def test_the_variables_of_the_manual_are_those_that_are_read():
    ours = r"\b(?:THREADHAND|SLACK|MATRIX|OPENAI|SYNAPSE)_[A-Z_]+\b"
    read = set(re.findall(rf'"({ours})"', source()))
    assert faults(lambda _, text: set(re.findall(ours, re.sub(r"\$\{\w+\}", "", text))) - read) == []
    assert read - set(spans(REFERENCE)) == {"SYNAPSE_ADMIN_TOKEN"}  # For one run of `doctor`, and no setting.


async def test_the_chat_commands_of_the_manual_are_those_that_exist(start):
    app = await start()
    commands = {command.name for command in app.runtime.registry.commands.all()}

    def named(text):
        return {found[1] for each in spans(text) if (found := re.match(r"!([a-z]+)\b", each))}

    assert faults(lambda _, text: named(text) - commands - {"name"}) == []
    assert commands - named(PAGES["docs/chat.md"]) == set()


def shapes_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [shape for each in get_args(annotation) for shape in shapes_in(each)]


def way_to(key):
    """The settings model and the field at each step of a key such as `agents.NAME.model`. Empty if there is none."""
    shapes, way = [Settings], []
    for step in filter(str.islower, key.split(".")):
        if not (shape := next((each for each in shapes if step in each.model_fields), None)):
            return []
        way.append((shape, step))
        shapes = shapes_in(shape.model_fields[step].annotation)
    return way


def declared(shape, name):
    """Models that share keys have them from one parent, and the reference lists those once."""
    return f"{next(each for each in shape.__mro__[::-1] if name in getattr(each, 'model_fields', ())).__name__}.{name}"


def keys_of(shape):
    for name, field in shape.model_fields.items():
        yield declared(shape, name)
        for each in shapes_in(field.annotation):
            yield from keys_of(each)


def rows_of_the_reference():
    """The keys of each row in full, and its default."""
    table = within = ""
    for line in prose(REFERENCE.partition("## threadhand.toml")[2]).splitlines():
        if line.startswith("###"):
            table = only[1] if (only := re.fullmatch(r"### \[+([\w.]+)\]+", line)) else ""
        elif line.startswith("| Key"):
            within = "".join(spans(line))
        elif line.startswith("| `"):
            keys, default, _ = cells(line)
            yield [f"{table}.{within}.{each}" for each in spans(keys)], default


def test_the_reference_has_every_key_in_its_own_table_and_no_other():
    keys = [key for some, _ in rows_of_the_reference() for key in some]
    assert [key for key in keys if not way_to(key)] == []
    assert set(keys_of(Settings)) - {declared(*step) for key in keys for step in way_to(key)} == set()


def test_every_default_that_the_reference_writes_out_is_the_real_one():
    compared = {}
    for keys, default in rows_of_the_reference():
        if len(written := spans(default)) == len(keys) and re.fullmatch(
            r'(`([\d"]|\["|true|false)[^`]*`(, )?)+', default
        ):
            for key, text in zip(keys, written, strict=True):
                shape, name = way_to(key)[-1]
                if (field := shape.model_fields[name]).default is not None:
                    kind = TypeAdapter(Annotated[field.annotation, field])
                    compared[key] = kind.validate_python(tomllib.loads(f"a = {text}")["a"]) == field.default
    assert len(compared) > 80 and [key for key, same in compared.items() if not same] == []


def test_every_key_that_a_page_names_exists():
    def check(_, text):
        for each in spans(text):
            key = re.fullmatch(r"\[*([a-z_]+(?:\.\w+)+)\]*(?: = .*)?", each)
            if key and key[1].partition(".")[0] in Settings.model_fields and not way_to(key[1]):
                yield from {each} - NO_KEYS

    assert faults(check) == []


def test_every_class_that_the_pages_for_contributors_name_exists():
    named = {span for page in ("docs/architecture.md", "CONTRIBUTING.md") for span in spans(PAGES[page])}
    classes = {name for name in named if re.fullmatch(r"([A-Z][a-z]+){2,}", name)}
    assert len(classes) > 20 and classes - set(re.findall(r"(?m)^class (\w+)", source())) == set()
