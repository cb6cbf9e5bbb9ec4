"""Takes out of a transcript what one person may not read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from agent import wording
from agent.models.contract import Entry
from bot.exports.records import Transcript, TurnRecord
from storage.records import Role, Turn
from storage.screening import MaySee, screened_call, screened_message

May = Callable[[Turn], bool]

WITHHELD = "[Withheld from this export.]"
PARTLY = "Some of the session is left out or withheld, because you may not read it."


def restricted(transcript: Transcript, may_see: May, may_trace: May, may_read: MaySee) -> Transcript:
    """A turn that may be seen and not traced keeps only what its thread showed."""
    view = _View(cache(may_see), cache(may_trace), cache(may_read), whole=True)
    whole = view.of(transcript) == transcript
    # Nobody knows whose the turns beyond the bound are.
    seen = replace(view, whole=whole and not transcript.notes).of(transcript)
    return replace(seen, notes=transcript.notes if whole else (*transcript.notes, PARTLY))


@dataclass(frozen=True)
class _View:
    may_see: May
    may_trace: May
    may_read: MaySee
    whole: bool
    """Whether all else may be read, and so too what can't be tied to one turn."""

    def of(self, transcript: Transcript) -> Transcript:
        # A thread shows nothing of a child.
        inner = replace(self, may_see=lambda turn: self.may_see(turn) and self.may_trace(turn))
        children = (inner.of(child) for child in transcript.children)
        kept = tuple(child for child in children if child.turns or child.children)
        return replace(transcript, turns=self._turns(transcript.turns), children=kept)

    def _turns(self, records: Iterable[TurnRecord]) -> tuple[TurnRecord, ...]:
        return tuple(self._turn(each) for each in records if self.may_see(each.turn))

    def _turn(self, record: TurnRecord) -> TurnRecord:
        entries = tuple(self._entry(entry, record) for entry in record.entries)
        withheld = entries != record.entries
        if not self.whole:
            entries = tuple(replace(each, message=replace(each.message, summary="")) for each in entries)
        turn = replace(record.turn, result="") if withheld and record.turn.quiet else record.turn
        return replace(record, turn=turn, entries=entries, earlier=self._turns(record.earlier), withheld=withheld)

    def _entry(self, entry: Entry, record: TurnRecord) -> Entry:
        message, turn = screened_message(entry.message, self.may_read), record.turn
        traced = self.may_trace(turn)
        if message.author == wording.TOOL:
            # If its call's turn ended first, it is read by the next turn, which may be another person's.
            own = any(each.calls and each.message.id < message.id for each in record.entries)
            shown = traced and (own or self.whole)
        elif message.author and message.author.automatic and not message.author.id.startswith("bot:"):
            # A subagent's report can join anybody's turn too.
            shown = self.may_trace(replace(turn, authors=message.behalf or (message.author,)))
        else:
            shown = traced or not (turn.quiet and message.role is Role.ASSISTANT)
        if not shown:
            message = replace(message, text=WITHHELD, files=())
        calls = tuple(
            screened_call(call, self.may_read) if traced else replace(call, arguments="{}", result=WITHHELD)
            for call in entry.calls
        )
        return Entry(message, calls)
