"""The one way to an export, for the chat, the command line and the console."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from importlib.metadata import version

from sqlalchemy import Connection

from bot.exports.atif import atif
from bot.exports.loading import load
from bot.exports.markdown import markdown
from bot.exports.records import Bound, Transcript
from bot.exports.training import conversations, pairs
from bot.exports.withholding import May, restricted
from storage.records import Session
from storage.screening import MaySee

IN_SERVER = Bound(messages=500, chars=500_000, tries=10)
"""There an export holds up others: in the SQLite writer, or on the event loop."""
UNBOUNDED = Bound(math.inf, math.inf, math.inf)


class Format(StrEnum):
    MARKDOWN = auto()
    JSONL = auto()
    PAIRS = auto()
    ATIF = auto()


_WRITERS: dict[Format, tuple[str, str, Callable[[Transcript], str]]] = {
    Format.MARKDOWN: ("md", "text/markdown", markdown),
    Format.JSONL: ("jsonl", "application/jsonl", conversations),
    Format.PAIRS: ("pairs.jsonl", "application/jsonl", pairs),
    Format.ATIF: ("atif.json", "application/json", lambda transcript: atif(transcript, version("threadhand"))),
}
_EMPTY = {
    Format.JSONL: "There is no answer to train on. It takes a turn that ended well, has no 👎, and is whole here.",
    Format.PAIRS: "There is no preference pair. It takes a `!retry` that got another answer to the same request.",
}


class NothingToExport(Exception):
    """Its message says why, in words for people."""


@dataclass(frozen=True, slots=True)
class Export:
    name: str
    media_type: str
    data: bytes
    notes: tuple[str, ...]
    """What it lacks. JSONL has no room to say so itself."""


def exported(
    conn: Connection,
    session: Session,
    kind: Format,
    may_see: May,
    *,
    may_read: MaySee,
    may_trace: May | None = None,
    bound: Bound = IN_SERVER,
) -> Export:
    """`may_see` is also asked about the turns of its children, and of the session that it was forked from.

    With `may_trace`, the other turns keep only what their thread showed. `may_read` is asked about the origin
    of each message and call. Raises `NothingToExport`.
    """
    return written(restricted(load(conn, session, bound), may_see, may_trace or may_see, may_read), kind)


def written(transcript: Transcript, kind: Format) -> Export:
    """The file for a transcript that is already restricted to its reader. Raises `NothingToExport`."""
    if not (transcript.turns or transcript.children):
        raise NothingToExport("This session has no turn that you can export.")
    suffix, media_type, write = _WRITERS[kind]
    if not (text := write(transcript)):
        raise NothingToExport(" ".join([_EMPTY[kind], *transcript.notes]))
    return Export(
        f"session-{transcript.session.id}.{suffix}", media_type, text.encode(errors="replace"), transcript.notes
    )
