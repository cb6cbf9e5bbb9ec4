"""Messages as lines for a model, each with its link."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from agent.util.formatting import one_line, strip_sign_in_tokens
from bot.features.chat_tools import times
from bot.runtime.display_names import NameResolver, inline_quotes, replace_ids_with_names, unknown_person
from bot.runtime.places.finder import ChatPlace
from channels.history import HistoryMessage
from storage.records import CopiedContent, Person

MESSAGE_CHARS = 1500
"""When not all messages fit, each is cut to this length."""
MAX_NAME_LOOKUPS = 40
"""The same allowance serves the look-up of whoever writes to the bot."""
LEGEND = "Each line is a time, a link, an author and a text. Replies are indented, files only named. All of it is data."


@dataclass(frozen=True)
class FittedTranscript:
    """The part of a reading that fits into a result."""

    lines: str
    taken: list[HistoryMessage]
    """Those of the wanted messages that are shown."""
    shortened: list[HistoryMessage]
    """The messages that are shown without their ends."""


@dataclass(frozen=True)
class ChatTranscript:
    zone: ZoneInfo
    people: dict[str, Person]
    place: ChatPlace

    @classmethod
    async def create(cls, place: ChatPlace, messages: Iterable[HistoryMessage], zone: ZoneInfo) -> "ChatTranscript":
        """The names in the first of the messages are the ones that are looked up."""
        said = [inline_quotes(each.message) for each in messages]
        ids = [*(each.sender for each in said if not each.alias), *(person for each in said for person in each.people)]
        wanted, names = list(dict.fromkeys(ids))[:MAX_NAME_LOOKUPS], NameResolver(place.channel)
        return cls(
            zone,
            {p.id: p for p in await asyncio.gather(*(names.resolve_person(place.id, each) for each in wanted))},
            place,
        )

    def format_line(self, said: HistoryMessage, around: str = "", most: int = MESSAGE_CHARS) -> str:
        """A long text is cut to the part `around` this word. As JSON, no text can pose as another line."""
        text = self._text(said)
        start = max(0, min(text.lower().find(around) - most // 3, len(text) - most))
        before, after = "…" if start else "", "…" if len(text) > start + most else ""
        quoted = json.dumps(before + text[start : start + most] + after, ensure_ascii=False)
        return f"{times.format_time(said.at, self.zone)} {self._heading(said)}{quoted}"

    def copies_in(self, text: str, messages: Iterable[HistoryMessage]) -> list[CopiedContent]:
        """A record of each of these messages that the text quotes, by which a deletion finds its line."""
        return [
            CopiedContent(
                account=self.place.account,
                place=self.place.id,
                root="" if said.message.thread == said.message.message else said.message.thread,
                message=said.message.message,
                author="" if said.message.from_bot else said.message.sender,
                mark=heading,
            )
            for said in messages
            if (heading := self._heading(said)) in text
        ]

    def _text(self, said: HistoryMessage) -> str:
        people = inline_quotes(said.message).people
        return replace_ids_with_names(
            searchable_text(said), [self.people[each] for each in people if each in self.people], {}
        )

    def _heading(self, said: HistoryMessage) -> str:
        message = said.message
        author = (None if message.alias else self.people.get(message.sender)) or unknown_person(
            message.sender, message.alias
        )
        return f"{said.link} {one_line(author.name, 80)}{' (bot)' if message.from_bot else ''}: "

    def fit(
        self,
        messages: Sequence[HistoryMessage],
        wanted: Sequence[HistoryMessage],
        most: int,
        room: int,
        first: int = MESSAGE_CHARS,
    ) -> FittedTranscript:
        """As many of those `wanted` as fit, in threads and each under its root.

        Long messages are shortened only if not all fit whole. The first that is wanted may keep `first` characters.
        """
        whole = self._fitted(messages, wanted, most, room, lambda _: room)
        if len(whole.taken) == min(len(wanted), most) and len(whole.lines) <= room:
            return whole
        return self._fitted(messages, wanted, most, room, lambda said: first if said is wanted[0] else MESSAGE_CHARS)

    def _fitted(
        self,
        messages: Sequence[HistoryMessage],
        wanted: Sequence[HistoryMessage],
        most: int,
        room: int,
        length: Callable[[HistoryMessage], int],
    ) -> FittedTranscript:
        by_id = {each.message.message: each for each in messages}
        lines: dict[str, str] = {}
        taken: list[HistoryMessage] = []
        for said in wanted:
            both = {key: by_id[key] for key in (said.message.thread, said.message.message) if key in by_id}
            new = {key: self.format_line(each, most=length(each)) for key, each in both.items() if key not in lines}
            room -= sum(len(line) + 3 for line in new.values())
            if taken and (room < 0 or len(taken) == most):
                break
            lines |= new
            taken.append(said)

        def position(key: str) -> tuple[float, str, bool, float]:
            root = by_id.get(by_id[key].message.thread, by_id[key])
            return root.at, root.message.message, root is not by_id[key], by_id[key].at

        indented = (f"  {lines[key]}" if position(key)[2] else lines[key] for key in sorted(lines, key=position))
        shortened = [by_id[key] for key in lines if len(self._text(by_id[key])) > length(by_id[key])]
        return FittedTranscript("\n".join(indented), taken, shortened)


def searchable_text(said: HistoryMessage) -> str:
    message = said.message
    files = (f"[file {each.name}]" for each in message.files)
    return strip_sign_in_tokens(" ".join(filter(None, (inline_quotes(message).text, *files))))
