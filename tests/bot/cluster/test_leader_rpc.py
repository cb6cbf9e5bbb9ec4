"""The table of methods that replicas call on each other. tests/system/cluster makes the calls themselves."""

import inspect

from bot.cluster.leader_rpc import HISTORY_METHODS
from channels.history import HistoryReader


def test_every_async_method_of_a_history_reader_can_be_called_on_the_leader():
    declared = {method for method in vars(HistoryReader).values() if inspect.iscoroutinefunction(method)}
    assert set(HISTORY_METHODS.values()) == declared
