"""The transcript of a session: what the loader produces and every export format takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from agent.llm.base import HistoryEntry
from storage.records import ModelUsage, Session, Turn

_UTILITY_PURPOSES = ("summary", "title", "digest", "follow-ups")


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnTranscript:
    """One turn of a transcript, with its messages, calls, usage and feedback."""

    turn: Turn
    entries: tuple[HistoryEntry, ...]
    usage: tuple[ModelUsage, ...] = ()
    score: int = 0
    """The turn's 👍 minus its 👎."""
    decisions: Mapping[int, str] = field(default_factory=dict)
    """How the prompt of each call was closed, by the call's id."""
    earlier: tuple["TurnTranscript", ...] = ()
    """The earlier attempts at the same request, which `!retry` took back."""
    withheld: bool = False
    """Whether some of the turn is replaced by a placeholder."""
    calls_withheld: bool = False
    """Whether the reader may see only the names and the outcomes of the turn's calls."""

    def usage_of_answer(self, entry: HistoryEntry) -> ModelUsage | None:
        """Return the model request that produced an answer: the last to end before the answer was stored."""
        answered = (
            usage
            for usage in reversed(self.usage)
            if usage.outcome == "done" and usage.purpose not in _UTILITY_PURPOSES
        )
        return next((usage for usage in answered if usage.at <= entry.message.created_at), None)


@dataclass(frozen=True, slots=True)
class SessionTranscript:
    """The turns on a session's active branch, with the transcripts of its children."""

    session: Session
    turns: tuple[TurnTranscript, ...]
    children: tuple["SessionTranscript", ...] = ()
    """Subagents and workflow steps, each without the history that it shares with this session."""
    started_by: int | None = None
    """For a subagent, the id of the call that started it."""
    notes: tuple[str, ...] = ()
    """Sentences that tell the reader what is missing from this transcript or from its children."""

    @property
    def previous_message_id(self) -> int | None:
        """The id of the message before the transcript's first message, if there is such a message."""
        return self.turns[0].entries[0].message.parent_id if self.turns else None

    @property
    def usage(self) -> list[ModelUsage]:
        return [usage for record in self.turns for usage in record.usage]

    def family(self) -> Iterator["SessionTranscript"]:
        """Yield this transcript and all its descendants, each after its parent."""
        yield self
        for child in self.children:
            yield from child.family()


@dataclass(frozen=True, slots=True)
class ExportLimits:
    """How much an export may load.

    The limits apply to the session's own branch, and again to its earlier attempts and its children together.
    """

    messages: float
    chars: float
    tries: float
    """The number of earlier attempts. A preference pair repeats its history, so each may add all of it to the file."""
