"""Fixtures for the tests of the shell, on real bubblewrap, Podman and OpenSSH."""

import tempfile
from pathlib import Path

import pytest

from tests.fakes.model import Use
from tests.real.bot import model_config
from tests.real.podman import container_settings
from tests.real.programs import require
from tests.real.sshd import sshd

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


def run(command):
    return Use("shell", command=command)
