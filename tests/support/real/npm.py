"""Installs the npm packages that a folder of the tests asks for, once."""

import shutil
import subprocess

from tests.support.real.installer import once
from tests.support.real.programs import require


def installed(source):
    """A copy of the folder, since Node looks for packages beside the program."""
    npm, files = require("npm", package="npm"), sorted(source.iterdir())

    def make(folder):
        for file in files:
            shutil.copy(file, folder)
        options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run([npm, "install", *options], cwd=folder, check=True)

    return once(source.name, b"".join(file.read_bytes() for file in files), make)
