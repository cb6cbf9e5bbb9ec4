"""Installs the npm packages that a folder of the tests asks for, once."""

import hashlib
import shutil
import subprocess

from filelock import FileLock

from tests.real.programs import CACHE, require


def installed(source):
    """A copy of the folder, since Node looks for packages beside the program."""
    npm, files = require("npm", package="npm"), sorted(source.iterdir())
    folder = CACHE / f"{source.name}-{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{source.name}.lock"):
        if not (folder / "installed").exists():
            for file in files:
                shutil.copy(file, folder)
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            subprocess.run([npm, "install", *options], cwd=folder, check=True)
            (folder / "installed").touch()
    return folder
