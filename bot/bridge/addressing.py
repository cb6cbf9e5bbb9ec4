"""Whether a message is for the bot, and what it is after."""

from enum import Enum, auto

from channels.base import ChannelEvent, Inbound
from storage.records import ANYONE, ThreadBinding


class Intent(Enum):
    TEXT = auto()
    """Not a command. It is a request if it is addressed to the bot."""
    REQUEST = auto()
    STOP = auto()
    APPROVE = auto()
    DENY = auto()
    OTHER = auto()

    @property
    def decides(self) -> bool:
        return self in (Intent.APPROVE, Intent.DENY)

    @property
    def urgent(self) -> bool:
        return self.decides or self is Intent.STOP


def addressed(event: ChannelEvent, binding: ThreadBinding | None) -> bool:
    if not isinstance(event, Inbound) or event.from_bot:
        return False
    sole = binding.sole if binding else None
    return event.mentioned or event.direct or sole == event.sender or (sole == ANYONE and not event.people)


def is_request(event: ChannelEvent, intent: Intent, binding: ThreadBinding | None) -> bool:
    """Whether it would begin or steer a turn, and so is cancelled by a stop that overtakes it."""
    return intent is Intent.REQUEST or (intent is Intent.TEXT and addressed(event, binding))


def top_level(event: ChannelEvent) -> bool:
    """Whether it was said in a place at large, and so in no conversation yet."""
    return isinstance(event, Inbound) and (event.slash or event.thread == event.message)


def is_edit(event: ChannelEvent) -> bool:
    return isinstance(event, Inbound) and bool(event.revision)
