"""Repositories as a team has them: a bare remote, and a clone of it."""

import os
import subprocess

from tests.support.real.programs import require

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


def git(folder, *arguments, given=None):
    command = [require("git", package="git"), "-c", "user.name=Ana", "-c", "user.email=ana@example.org", *arguments]
    done = subprocess.run(command, cwd=folder, env=ENV, input=given, capture_output=True, check=False)
    assert not done.returncode, done.stderr
    return done.stdout.decode(errors="replace").rstrip("\n")


def commit(clone, files, message="Change"):
    for name, content in files.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_bytes(content.encode())
    git(clone, "add", "--all", "--force")
    git(clone, "commit", "-m", message)
    return git(clone, "rev-parse", "HEAD")


def cloned(remote, clone, files):
    for folder, options in ((remote, ["--bare"]), (clone, [])):
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--initial-branch=main", *options)
    git(clone, "remote", "add", "origin", str(remote))
    commit(clone, files, "Begin")
    git(clone, "push", "origin", "main")


def branches(remote):
    """All but the default one."""
    return [each for each in git(remote, "branch", "--format=%(refname:short)").split() if each != "main"]
