"""A session's active path, from its latest summary on."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from agent import wording
from agent.models.contract import Entry
from storage import calls, messages
from storage.records import Call, Message, Origin, Role, Session, combined
from storage.screening import MaySee, screened_call, screened_message

MAX_MESSAGES = 500
FURTHEST_BACK = 20_000
"""How many messages can be summarised anew, or named to be read."""
MAX_PICTURES = 8


@dataclass(frozen=True)
class History:
    """An entry holds its calls and their results, so no cut between entries can part them."""

    entries: Sequence[Entry]
    summary: str = ""
    gap: bool = False
    """Whether messages are missing before the entries."""
    trimmed_to: int = 0
    skipped_to: int = 0
    summary_origin: Origin = ()
    deletions: int = 0
    """The session's count of deletions when this was read."""

    @property
    def origin(self) -> Origin:
        """The origin of whatever a model writes after reading this history."""
        return origin_of(self.entries, self.summary_origin)

    @property
    def skips(self) -> bool:
        return bool(self.entries) and self.entries[0].message.id <= self.skipped_to

    @property
    def lead(self) -> str:
        return wording.paragraphs(wording.summarised(self.summary), wording.LEFT_OUT if self.gap or self.skips else "")


def load(conn: Connection, session: Session, may_see: MaySee, most: int = MAX_MESSAGES) -> History:
    """The history as its readers may see it. In place of a summary that is not for them, they get what came before."""
    path: list[Message] = []
    leaf_id = session.leaf_id
    while leaf_id and len(path) < most and not (path and path[0].summary):
        path[:0] = [
            screened_message(each, may_see) for each in messages.path_from_summary(conn, leaf_id, most - len(path))
        ]
        leaf_id = path[0].parent_id if path else None
    summarised = path.pop(0) if path and path[0].summary else None
    made: dict[int, list[Call]] = {}
    for call in calls.of_messages(conn, [each.id for each in path if each.role is Role.ASSISTANT]):
        made.setdefault(call.message_id, []).append(screened_call(call, may_see))
    return History(
        entries=[Entry(message, made.get(message.id, ())) for message in path],
        summary=summarised.summary if summarised else "",
        gap=bool(path and path[0].parent_id and not summarised),
        trimmed_to=session.trimmed_to,
        skipped_to=session.skipped_to,
        summary_origin=summarised.summary_origin if summarised else (),
        deletions=session.deletions,
    )


def origin_of(entries: Sequence[Entry], earlier: Origin) -> Origin:
    of_calls = (call.origin for entry in entries for call in entry.calls)
    return combined(earlier, *(entry.message.origin for entry in entries), *of_calls)


def latest_pictures(history: Sequence[Entry]) -> list[str]:
    return [file.picture for entry in history for file in entry.message.files if file.picture][-MAX_PICTURES:]


def request_in(entries: Sequence[Entry]) -> Entry | None:
    """The one that began the last turn."""
    return next((entry for entry in reversed(entries) if entry.message.role is Role.REQUEST), None)
