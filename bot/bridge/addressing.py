"""Whether a message is for the bot, and whether it is a command."""

import re
from dataclasses import dataclass

from channels.contract import Inbound
from storage.records import Binding

_WORD = re.compile(r"(/hand\s+|[!/]|)([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Typed:
    name: str
    argument: str
    certain: bool
    """`!word` is always meant as a command. `/word`, or a slash command's first word, may be ordinary text."""


def addressed(event: Inbound, binding: Binding | None) -> bool:
    alone = binding is not None and binding.sole == event.sender
    return not event.from_bot and (event.mentioned or event.direct or alone)


def typed(event: Inbound) -> Typed | None:
    match = _WORD.fullmatch(event.text or "help" * event.slash)
    if event.from_bot or not match or not (match[1] or event.slash):
        return None
    return Typed(match[2].lower(), (match[3] or "").strip(), certain=match[1] == "!")
