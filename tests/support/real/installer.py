"""Real parts are installed into `.cache/` on first use, once for all the tests' workers."""

import hashlib
import shutil
import subprocess
import sys

from filelock import FileLock

from tests.support.real.programs import CACHE


def once(name, pins, make):
    """The folder that `make(folder)` has filled. Other `pins` get another folder."""
    folder = CACHE / f"{name}-{hashlib.sha256(pins).hexdigest()[:8]}"
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder / "installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "installed").touch()
    return folder


def install(python, *arguments):
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs", "--python", python]
    subprocess.run([*command, *arguments], check=True)


def environment(name, pins, *packages):
    """The programs' folder of a virtual environment with these packages, held to the file `pins`."""

    def make(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        install(folder / "bin/python", "--constraint", pins, *packages)

    return once(name, pins.read_bytes(), make) / "bin"
