"""Programs that the tests need and can't install by themselves."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CACHE = ROOT / ".cache"


def require(*names, package, folders=()):
    """The first of these programs that is installed. Without one the test is skipped, or in CI fails."""
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return Path(found)
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {package}: apt-get install {package}")
