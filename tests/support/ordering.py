"""The order of the tests, and which of them are quick."""

import pytest

LONGEST_FIRST = (
    "system/crash",
    "bot/features/wasm",
    "agent/context",
    "bot/features/browser",
    "channels/matrix",
    "bot/web",
    "bot/features/runners",
    "bot/features/coding",
    "system",
    "bot/data",
    "keeping",
    "channels",
    "bot",
    "agent",
    "",
)
"""Folders of tests/. Files are handed to the workers in this order, so that the run ends on short files."""
SLOW_FIXTURES = {"slack", "bot", "synapse", "page", "worlds", "new_postgres_database"}
SLOW_FILES = {"test_supervisor.py"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return next(index for index, start in enumerate(LONGEST_FIRST) if item.nodeid.startswith(f"tests/{start}"))

    items.sort(key=rank)
    for item in items:
        is_slow = SLOW_FIXTURES & set(item.fixturenames) or "postgresql" in item.name or item.path.name in SLOW_FILES
        if not (is_slow or item.get_closest_marker("live")):
            item.add_marker("unit")
