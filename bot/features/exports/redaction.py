"""Removes from a transcript whatever one person may not read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from agent.llm.base import HistoryEntry
from agent.util import model_texts
from bot.features.exports.transcript import SessionTranscript, TurnTranscript
from storage.records import MessageRole, Turn
from storage.records.redaction import OriginCheck, redact_call, redact_message

TurnCheck = Callable[[Turn], bool]
"""Tells whether the reader has some kind of access to a turn."""

WITHHELD = "[Withheld from this export.]"
PARTLY_WITHHELD = "Some of the session is left out or withheld, because you may not read it."


def redact_transcript(
    transcript: SessionTranscript, may_see: TurnCheck, may_trace: TurnCheck, may_read: OriginCheck
) -> SessionTranscript:
    """Return the transcript as its reader may see it.

    A turn that passes `may_see` but not `may_trace` keeps only what its thread showed.
    """
    redactor = _Redactor(cache(may_see), cache(may_trace), cache(may_read), whole=True)
    whole = redactor.apply(transcript) == transcript
    # If the transcript was cut short, nobody knows whose the remaining turns are.
    seen = replace(redactor, whole=whole and not transcript.notes).apply(transcript)
    return replace(seen, notes=transcript.notes if whole else (*transcript.notes, PARTLY_WITHHELD))


@dataclass(frozen=True)
class _Redactor:
    """Applies one reader's checks to a transcript."""

    may_see: TurnCheck
    may_trace: TurnCheck
    may_read: OriginCheck
    whole: bool
    """Whether the reader may read everything else, and therefore also what cannot be tied to one turn."""

    def apply(self, transcript: SessionTranscript) -> SessionTranscript:
        # A thread shows nothing of a child, so a child's turn must pass both checks.
        inner = replace(self, may_see=lambda turn: self.may_see(turn) and self.may_trace(turn))
        children = (inner.apply(child) for child in transcript.children)
        kept = tuple(child for child in children if child.turns or child.children)
        return replace(transcript, turns=self._turns(transcript.turns), children=kept)

    def _turns(self, records: Iterable[TurnTranscript]) -> tuple[TurnTranscript, ...]:
        return tuple(self._turn(record) for record in records if self.may_see(record.turn))

    def _turn(self, record: TurnTranscript) -> TurnTranscript:
        entries = tuple(self._entry(entry, record) for entry in record.entries)
        withheld = entries != record.entries
        if not self.whole:
            entries = tuple(replace(entry, message=replace(entry.message, summary="")) for entry in entries)
        calls_withheld = any(entry.calls for entry in entries) and not self.may_trace(record.turn)
        turn = replace(record.turn, result="") if withheld and record.turn.quiet else record.turn
        return replace(
            record,
            turn=turn,
            entries=entries,
            earlier=self._turns(record.earlier),
            withheld=withheld,
            calls_withheld=calls_withheld,
        )

    def _entry(self, entry: HistoryEntry, record: TurnTranscript) -> HistoryEntry:
        message = redact_message(entry.message, self.may_read)
        turn = record.turn
        traced = self.may_trace(turn)
        if message.author == model_texts.TOOL_AUTHOR:
            # If the turn of its call ended first, a tool's message is read by the next turn, which may be another
            # person's.
            own = any(other.calls and other.message.id < message.id for other in record.entries)
            shown = traced and (own or self.whole)
        elif message.author and message.author.automatic and not message.author.id.startswith("bot:"):
            # A subagent's report can join anybody's turn too.
            shown = self.may_trace(replace(turn, authors=message.behalf or (message.author,)))
        else:
            shown = traced or not (turn.quiet and message.role is MessageRole.ASSISTANT)
        if not shown:
            message = replace(message, text=WITHHELD, files=())
        calls = tuple(
            redact_call(call, self.may_read) if traced else replace(call, arguments="{}", result=WITHHELD)
            for call in entry.calls
        )
        return HistoryEntry(message, calls)
