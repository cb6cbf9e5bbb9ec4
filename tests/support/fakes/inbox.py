"""An in-memory inbox, for testing a channel without the bot."""

from channels.base import Inbound


class FakeInbox:
    """Collects a channel's events, and admits everyone. While `full` is set, it can store nothing."""

    def __init__(self):
        self.events = []
        self.full = False
        self._cursor = None

    async def cursor(self):
        return self._cursor

    async def accept(self, events, cursor=None):
        if self.full:
            raise OSError("the disk is full")
        self.events += events
        if cursor is not None:
            self._cursor = cursor

    async def live_threads(self, since, most):
        return []

    def admits(self, person):
        return True

    def messages(self):
        return [event for event in self.events if isinstance(event, Inbound)]
