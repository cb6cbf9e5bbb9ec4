"""Fixtures for the tests of the shell, on real bubblewrap, Podman and OpenSSH."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.fakes.model import Use
from tests.support.real.bot import model_config
from tests.support.real.podman import container_settings
from tests.support.real.programs import require
from tests.support.real.sshd import sshd

EVERY = pytest.mark.parametrize("backend", ["bubblewrap", "container", "ssh", "host"], indirect=True)
SANDBOXES = pytest.mark.parametrize("backend", ["bubblewrap", "container"], indirect=True)


@pytest.fixture(scope="module")
def container():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Podman takes only a short path.
        yield container_settings(Path(folder))


@pytest.fixture
async def backend(request, tmp_path, project):
    match name := getattr(request, "param", "bubblewrap"):
        case "ssh":
            async with sshd(tmp_path) as target:
                yield {"backend": name, "ssh": target | {"folder": str(project)}}
        case "container":
            yield request.getfixturevalue("container")
        case "bubblewrap":
            require("bwrap", package="bubblewrap")
            yield {}
        case _:
            yield {"backend": name}


@pytest.fixture
def config(model, project, backend):
    def config(rules=({"action": "allow"},), **shell):
        where = {"projects": {"site": {"path": project}}, "places": {"*": {"project": "site"}}}
        return model_config(model, tools=["shell"]) | where | {"rules": list(rules), "shell": backend | shell}

    return config


@pytest.fixture
def small_disk(tmp_path):
    """A data folder on a disk of 300 MB. Name this fixture before `start`, so that the bot stops first."""
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=300m,nr_inodes=20000", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk takes root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def run(command):
    return Use("shell", command=command)


def find_processes(command):
    """The processes whose command line is exactly this."""
    wanted = command.replace(" ", "\0").encode() + b"\0"
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes() == wanted:
                found.append(file)
    return found
