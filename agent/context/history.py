"""Loads a session's history: the messages on its active branch, from the latest summary on."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from sqlalchemy import Connection

from agent.llm.base import HistoryEntry
from agent.util import model_texts
from agent.util.formatting import paragraphs
from storage.queries import calls, messages
from storage.records import Message, MessageRole, Origin, Session, ToolCall, combine_origins
from storage.records.redaction import OriginCheck, redact_call, redact_message

MAX_MESSAGES = 500
"""How many messages are loaded for a model call."""
MAX_LOOKBACK_MESSAGES = 20_000
"""How many messages back a new summary or `read_attachment` can reach."""
MAX_PICTURES = 8


@dataclass(frozen=True)
class SessionHistory:
    """The part of a session that a model may be shown: a summary, and the messages after it.

    An entry holds a message together with its calls and their results, so a cut between entries never separates them.
    """

    entries: Sequence[HistoryEntry]
    summary: str = ""
    _: KW_ONLY
    gap: bool = False
    """Whether messages before the entries are missing, and no summary covers them."""
    trimmed_to: int = 0
    """The id of the last message whose tool results are shown cut short."""
    skipped_to: int = 0
    """The id of the last message that is not shown at all, for lack of room."""
    summary_origin: Origin = ()
    deletions: int = 0
    """The session's count of deletions when this history was read."""

    @property
    def origin(self) -> Origin:
        """The origin of whatever a model writes after reading this history."""
        return origin_of(self.entries, self.summary_origin)

    @property
    def has_skipped_messages(self) -> bool:
        return bool(self.entries) and self.entries[0].message.id <= self.skipped_to

    @property
    def preamble(self) -> str:
        """The text that comes before the entries: the summary, and a note if messages are left out."""
        return paragraphs(
            model_texts.summary_preamble(self.summary),
            model_texts.LEFT_OUT if self.gap or self.has_skipped_messages else "",
        )


def load(conn: Connection, session: Session, may_see: OriginCheck, max_messages: int = MAX_MESSAGES) -> SessionHistory:
    """Load the history as its readers may see it. In place of a summary that they may not see, load its messages."""
    path: list[Message] = []
    leaf_id = session.leaf_id
    while leaf_id and len(path) < max_messages and not (path and path[0].summary):
        earlier = messages.path_from_summary(conn, leaf_id, max_messages - len(path))
        path[:0] = [redact_message(message, may_see) for message in earlier]
        leaf_id = path[0].parent_id if path else None
    summarised = path.pop(0) if path and path[0].summary else None

    calls_by_message: dict[int, list[ToolCall]] = {}
    for call in calls.of_messages(conn, [message.id for message in path if message.role is MessageRole.ASSISTANT]):
        calls_by_message.setdefault(call.message_id, []).append(redact_call(call, may_see))
    return SessionHistory(
        entries=[HistoryEntry(message, calls_by_message.get(message.id, ())) for message in path],
        summary=summarised.summary if summarised else "",
        gap=bool(path and path[0].parent_id and not summarised),
        trimmed_to=session.trimmed_to,
        skipped_to=session.skipped_to,
        summary_origin=summarised.summary_origin if summarised else (),
        deletions=session.deletions,
    )


def origin_of(entries: Sequence[HistoryEntry], earlier: Origin) -> Origin:
    """Combine the restrictions of these entries and their calls with the `earlier` ones."""
    call_origins = (call.origin for entry in entries for call in entry.calls)
    return combine_origins(earlier, *(entry.message.origin for entry in entries), *call_origins)


def latest_pictures(entries: Sequence[HistoryEntry]) -> list[str]:
    """Return the blob keys of the pictures to send to the model."""
    return [file.picture for entry in entries for file in entry.message.files if file.picture][-MAX_PICTURES:]


def last_request(entries: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """Return the entry that began the latest turn."""
    return next((entry for entry in reversed(entries) if entry.message.role is MessageRole.REQUEST), None)
