"""Checks that an optional dependency (a pip extra) is installed, and says how to install a missing extra."""

from importlib.util import find_spec

from bot.config.base import StartError


def require(extra: str, module: str, needed_by: str) -> None:
    """Raise `StartError` unless the extra's module is installed. The module is not imported."""
    # `find_spec` raises for a module whose package is missing, so the package is looked for first.
    if not (find_spec(module.partition(".")[0]) and find_spec(module)):
        raise missing_extra_error(extra, needed_by)


def missing_extra_error(extra: str, needed_by: str) -> StartError:
    return StartError(f"{needed_by} needs an extra: `pip install '.[{extra}]'`, as docs/install.md#extras says")
