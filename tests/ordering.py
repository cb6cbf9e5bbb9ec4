"""The order of the tests, and which of them are quick."""

import pytest

LONGEST_FIRST = (
    *("crash", "bot/test_wasm", "agent/test_fitting", "bot/test_browser", "channels/test_matrix", "bot/test_api"),
    *("bot/test_runners", "bot/test_worktrees", "e2e", "cluster", "keeping", "pairs", "channels", "bot", "agent", ""),
)
"""Files are handed to the workers in order, so the run ends on short ones."""
NOT_UNIT = {"slack", "bot", "synapse", "page", "worlds", "new_postgres_database"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return next(index for index, start in enumerate(LONGEST_FIRST) if item.nodeid.startswith(f"tests/{start}"))

    items.sort(key=rank)
    for item in items:
        real = NOT_UNIT & set(item.fixturenames) or "postgresql" in item.name or item.path.name == "test_mcp.py"
        if not (real or item.get_closest_marker("live")):
            item.add_marker("unit")
