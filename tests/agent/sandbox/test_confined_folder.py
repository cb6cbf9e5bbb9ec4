"""The folder that no path can leave, and the diff of a change in it."""

import os
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from agent.util.diffs import format_diff


@pytest.fixture
def folder(tmp_path):
    for name, text in {"outside/note": "secret", "inside/docs/note": "ours"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    links = {"up": "../outside", "far": tmp_path / "outside", "leak": "../outside/note", "near": "docs/note"}
    for name, target in (links | {"loop": "loop", "docs/back": "..", "dangling": "../outside/new"}).items():
        (tmp_path / "inside" / name).symlink_to(target)
    os.mkfifo(tmp_path / "inside/pipe")
    yield ConfinedFolder(tmp_path / "inside")
    assert [(each.name, each.read_text()) for each in (tmp_path / "outside").iterdir()] == [("note", "secret")]


def write(folder, path):
    with folder.write_atomically(path) as file:
        file.write(b"new")


@pytest.mark.parametrize(
    "path",
    [
        *("../outside/note", "docs/../../outside/note", "up/note", "far/note", "leak", "dangling", "{}/outside/note"),
        *("docs/back/up/note", "/work/../outside/note", "loop", "pipe", "", "..", "a\0b", "x" * 300, "a/" * 100),
    ],
)
def test_a_path_that_leaves_or_names_no_file_is_refused(folder, tmp_path, path):
    for action in (lambda: folder.read(path.format(tmp_path), 100), lambda: write(folder, path.format(tmp_path))):
        with pytest.raises(ToolError):
            action()


def test_a_link_within_is_read_but_never_written_through_or_walked(folder):
    (folder.root / "docs/made").symlink_to("/work/near")
    assert {folder.read(path, 100) for path in ("near", "docs/made", "docs/back/near", "/work/docs/note")} == {
        (b"ours", 4)
    }
    with pytest.raises(ToolError, match="near is a link to docs/note"):
        write(folder, "near")
    assert [each.path for each in folder.walk(".") if each.path.endswith("note")] == ["docs/note"]


def test_a_write_keeps_the_mode_and_does_not_go_through_a_hard_link(folder, tmp_path):
    (folder.root / "twin").hardlink_to(tmp_path / "outside/note")
    (folder.root / "twin").chmod(0o750)
    write(folder, "twin")
    assert ((folder.root / "twin").read_text(), (folder.root / "twin").stat().st_mode & 0o777) == ("new", 0o750)


def test_a_folder_that_is_swapped_for_a_link_meanwhile_leads_nowhere(folder):
    done, seen = threading.Event(), set()

    def swap():
        while not done.is_set():
            for old, new in (("docs", "aside"), ("up", "docs"), ("docs", "up"), ("aside", "docs")):
                with suppress(OSError):
                    (folder.root / old).rename(folder.root / new)

    swapping = threading.Thread(target=swap)
    swapping.start()
    try:
        for attempt in range(3000):
            with suppress(ToolError):
                seen.add(folder.read("docs/note", 100)[0])
                if attempt > 2900:
                    write(folder, "docs/note")
    finally:
        done.set()
        swapping.join()
    assert b"ours" in seen and b"secret" not in seen


LINES = st.lists(st.sampled_from("abcdef"), max_size=30).map(lambda lines: [f"{each}\n" for each in lines])


@given(LINES, LINES, st.sampled_from([0, 700]))
def test_a_diff_applied_to_the_old_text_gives_the_new(old, new, between):
    same = [f"{n}\n" for n in range(between)]
    old, new = [*old, *same, *new[:5]], [*new, *same, *old[:5]]
    assert format_diff("".join(old), "".join(new)).count("\n") < 100
    result, at = [], 0
    for row in format_diff("".join(old), "".join(new)).splitlines():
        if row.startswith("@@"):
            start = int(row.split()[2]) - 1
            result, at = result + old[at:start], start
            continue
        assert row[0] == "+" or old[at] == f"{row[1:]}\n"
        result += [f"{row[1:]}\n"] * (row[0] != "-")
        at += row[0] != "+"
    assert result + old[at:] == new


def test_a_long_diff_counts_what_goes_and_shows_all_that_comes():
    shown = format_diff("old\n" * 5000, "".join(f"new {n}\n" for n in range(700)))
    assert "4,940 more lines are removed" in shown and shown.count("+new") == 700
