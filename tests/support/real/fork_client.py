"""Starts this test worker's fork server on first use, and runs scripts through it."""

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.real import fork_server
from tests.support.real.programs import ROOT

_IMPORTED = [
    *("bot.cli.main", "bot.app.application", "bot.app.http_server", "bot.monitoring.metrics", "bot.cluster.replica"),
    *(
        "channels.slack.channel",
        "channels.matrix.channel",
        "bot.features.mcp.client.connection",
        "agent.llm.upstreams.openai_client",
        "mcp.server.mcpserver",
    ),
    *("alembic.command", "sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql"),
]
_SERVE = (
    "import socket, sys; from tests.support.real.fork_server import serve; "
    "serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])"
)


@functools.cache
def address():
    folder = tempfile.TemporaryDirectory()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path := f"{folder.name}/socket")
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
        fork_server.Forked(path, [ROOT / "tests/support/waiting.py"], ROOT, {}, [nothing.fileno()] * 3).wait()
    return path


def fork(command, cwd, env, files):
    return fork_server.Forked(address(), command, cwd, env, [each.fileno() for each in files])


def arguments_for(*command):
    """What to give Python so that it runs this script warm."""
    return ["-I", "-S", fork_server.__file__, address(), *map(str, command)]
