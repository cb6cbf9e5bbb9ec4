"""This worker's nursery, which starts on first use."""

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.real import nursery
from tests.real.programs import ROOT

_IMPORTED = [
    *("bot.cli.serve", "bot.app", "bot.http.server", "bot.observing.metrics", "bot.cluster.replica"),
    *(
        "channels.slack.channel",
        "channels.matrix.channel",
        "agent.mcp.link",
        "agent.models.client",
        "mcp.server.mcpserver",
    ),
    *("alembic.command", "sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql"),
]
_SERVE = "import socket, sys, tests.real.nursery as n; n.serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])"


@functools.cache
def address():
    folder = tempfile.TemporaryDirectory()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path := f"{folder.name}/nursery")
        listener.listen()
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, str(listener.fileno()), *_IMPORTED],
            env={"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
    atexit.register(lambda: (process.communicate(), folder.cleanup()))
    # Waits for its imports, which would otherwise count against the first process's time to start.
    with Path(os.devnull).open("r+") as nothing:
        nursery.Forked(path, [ROOT / "tests/waiting.py"], ROOT, {}, [nothing.fileno()] * 3).wait()
    return path


def fork(command, cwd, env, files):
    return nursery.Forked(address(), command, cwd, env, [each.fileno() for each in files])


def arguments_for(*command):
    """What to give Python so that it runs this script warm."""
    return ["-I", "-S", nursery.__file__, address(), *map(str, command)]
