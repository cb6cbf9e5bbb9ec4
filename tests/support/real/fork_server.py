"""Runs a Python script as a real process, forked from one that has done its imports, which are most of a start.

The server forks a keeper for each request, and the keeper the script. The keeper reports the script's id and its exit
code, and kills it when the client hangs up. Run as `fork_server.py SOCKET SCRIPT ...`, this file is such a client.
"""

import json
import os
import select
import signal
import socket
import sys


class Forked:
    """The part of `subprocess.Popen` that the tests use. `streams` are the descriptors for stdin, stdout and stderr."""

    def __init__(self, address, command, cwd, env, streams):
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(address)
        request = json.dumps([[str(each) for each in command], str(cwd), env])
        socket.send_fds(self._line, [request.encode()], streams)
        self.pid, self.returncode = int(self._line.recv(16)), None

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._line], [], [], seconds)[0]:
            self.returncode = int(self._line.recv(16))
            self._line.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            self.kill()
            raise TimeoutError(f"process {self.pid} did not end")
        return self.returncode

    def send_signal(self, number):
        try:
            if self.poll() is None:
                os.kill(self.pid, number)
        except ProcessLookupError:
            pass

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve(listener, modules):
    """Until stdin closes."""
    import gc
    from importlib import import_module

    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        line, _ = listener.accept()
        if not os.fork():
            listener.close()
            return _keep(line)
        line.close()
    return os._exit(0)


def _keep(line):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, *_ = socket.recv_fds(line, 1 << 16, 3)
    if not (pid := os.fork()):
        line.close()
        return _become(*json.loads(request), streams)
    try:
        for each in streams:
            os.close(each)
        line.send(b"%d" % pid)
        if line in select.select([line, os.pidfd_open(pid)], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _become(command, cwd, env, streams):
    import runpy

    for number, (name, each) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(each, number)
        os.close(each)
        setattr(sys, name, os.fdopen(number, "w" if number else "r", 1 if number == 2 else -1, "utf-8", closefd=False))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def _stand_in(address, *command):
    env = {**os.environ, "CLIENT_PID": str(os.getppid())}
    process = Forked(address, command, os.path.realpath("."), env, [0, 1, 2])
    os.closerange(0, 3)
    os._exit(abs(process.wait()))


if __name__ == "__main__":
    _stand_in(*sys.argv[1:])
