"""A worktree's change, held against what git itself makes of the same folder."""

import os
import shutil

import pytest

from agent.matching.resources import ResourceGuard
from agent.projects.settings import ProjectSettings
from agent.tools.base import ToolError
from bot.features.coding.git_remote import GitRemote
from bot.features.coding.worktree import Worktree
from tests.support.real.git import cloned, commit, git

FILES = {
    ".gitignore": "*.log\nbuild/\nout/*\n!out/keep\n",
    "a.txt": "a\n",
    "was-file": "f\n",
    "was-folder/x": "x\n",
    "build/tracked": "t\n",
    "run.sh": "true\n",
    "gone": "g\n",
}


@pytest.fixture
def clone(tmp_path):
    cloned(tmp_path / "remote", tmp_path / "clone", FILES)
    return tmp_path / "clone"


@pytest.fixture
def opened(tmp_path, clone):
    async def opened(path=clone):
        worktree = Worktree(tmp_path / "trees", "one")
        await worktree.open(GitRemote(ProjectSettings(path=path), worktree.home))
        return worktree

    return opened


async def change_of(worktree):
    return (await worktree.snapshot(ResourceGuard()))[0]


async def test_the_tree_is_the_one_that_git_add_makes(opened):
    root = (worktree := await opened()).root
    for name in ("was-file", "gone"):
        (root / name).unlink()
    shutil.rmtree(root / "was-folder")
    odd = ['say "hi"\n\\.txt', ":(top)x", "-rf", "*", "é ü", os.fsdecode(b"latin-\xe9"), "work/a"]
    ignored = ["x.log", "build/new", "out/a", "sub/x.tmp", "sub/deep/build/y"]
    for name in ("a.txt", "was-file/y", "was-folder", "build/tracked", "out/keep", "sub/keep.log", *odd, *ignored):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"b\n")
    (root / "sub/.gitignore").write_text("*.tmp\n!keep.log\n")
    (root / "binary").write_bytes(bytes(range(256)))
    (root / "empty").touch()
    (root / "link").symlink_to("../nowhere")
    (root / "run.sh").chmod(0o755)
    os.mkfifo(root / "pipe")

    change = await change_of(worktree)
    git(root, "add", "--all")
    assert change.tree == git(root, "write-tree")
    assert "out/keep" in change.files and "run.sh (mode +x)" in change.files and "x.log" not in change.files


async def test_attributes_and_submodules_make_no_change_of_their_own(opened, clone):
    commit(clone, {".gitattributes": "*.txt text eol=crlf ident\n", "id.txt": "$Id$\n"})
    git(clone, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(clone, "commit", "-m", "Add a submodule")
    worktree = await opened()
    assert not (await change_of(worktree)).files and not git(worktree.root, "status", "--short")
    assert not await worktree.has_unpushed_work()


async def test_a_link_out_of_the_folder_is_only_a_link(opened, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "x").write_text("not for the model\n")
    root = (worktree := await opened()).root
    shutil.rmtree(root / "was-folder")
    (root / "was-folder").symlink_to(outside)
    (root / ".gitignore").unlink()
    (root / ".gitignore").symlink_to(outside / "x")
    diff = (await change_of(worktree)).diff
    assert "new file mode 120000" in diff and "not for the model" not in diff


async def test_a_change_that_is_too_large_is_named_and_kept(opened, monkeypatch):
    monkeypatch.setattr("bot.features.coding.snapshot.MAX_CHANGED_BYTES", 10**6)
    worktree = await opened()
    (worktree.root / "dump").write_bytes(bytes(10**6 + 1))
    with pytest.raises(ToolError, match="With dump, the changed files are over 1 MB"):
        await change_of(worktree)
    assert await worktree.has_unpushed_work()


@pytest.mark.parametrize(
    "commands",
    [
        ["stash"],
        ["switch -c other", "commit -am x", "switch -"],
        ["switch -c other", "commit -am x", "switch -", "pack-refs --all"],
        ["commit -am x", "checkout origin/main"],
    ],
)
async def test_work_that_only_its_own_git_has_counts_as_not_pushed(opened, commands):
    worktree = await opened()
    (worktree.root / "a.txt").write_text("b\n")
    for command in commands:
        git(worktree.root, *command.split())
    assert not (await change_of(worktree)).files and await worktree.has_unpushed_work()


async def test_a_shallow_clone_on_no_branch_will_do(opened, clone, tmp_path):
    commit(clone, {"a.txt": "b\n"}, "Second")
    git(tmp_path, "clone", "--depth=1", f"file://{clone}", "shallow")
    git(tmp_path / "shallow", "switch", "--detach")
    worktree = await opened(tmp_path / "shallow")
    assert git(worktree.root, "log", "--format=%s") == "Second" and not await worktree.has_unpushed_work()


async def test_a_repository_that_points_at_another_is_refused(opened, clone, tmp_path):
    (clone / ".git/objects/info/alternates").write_text(f"{tmp_path}/remote/objects\n")
    with pytest.raises(ToolError, match=r"leads elsewhere through \.git/objects/info/alternates"):
        await opened()
    (clone / ".git/objects/info/alternates").unlink()
    shutil.rmtree(clone / ".git/refs/heads")
    (clone / ".git/refs/heads").symlink_to(tmp_path / "remote/refs/heads")
    with pytest.raises(ToolError, match=r"leads elsewhere through \.git/refs/heads"):
        await opened()
