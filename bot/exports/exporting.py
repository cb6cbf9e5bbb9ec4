"""The entry point for exports, shared by the chat command, the command line and the console."""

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
"""The limits in a running server, where an export holds up other work in the SQLite writer or on the event loop."""
UNBOUNDED = Bound(math.inf, math.inf, math.inf)


class Format(StrEnum):
    """The file formats in which a session can be exported."""

    MARKDOWN = auto()
    JSONL = auto()
    PAIRS = auto()
    ATIF = auto()


_RENDERERS: dict[Format, tuple[str, str, Callable[[Transcript], str]]] = {
    Format.MARKDOWN: ("md", "text/markdown", markdown),
    Format.JSONL: ("jsonl", "application/jsonl", conversations),
    Format.PAIRS: ("pairs.jsonl", "application/jsonl", pairs),
    Format.ATIF: ("atif.json", "application/json", lambda transcript: atif(transcript, version("threadhand"))),
}
"""The file suffix, the media type and the rendering function of each format."""
_WHY_EMPTY = {
    Format.JSONL: "There is no answer to train on. It takes a turn that ended well, has no 👎, and is whole here.",
    Format.PAIRS: "There is no preference pair. It takes a `!retry` that got another answer to the same request.",
}


class NothingToExport(Exception):
    """The export would be empty. The message tells the person why."""


@dataclass(frozen=True, slots=True)
class Export:
    """A finished export: a file's name, its type and its content."""

    name: str
    media_type: str
    data: bytes
    notes: tuple[str, ...]
    """Sentences that say what the file lacks. JSONL has no room to say so itself."""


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
    """Load a session, redact it for its reader, and render it. Raises `NothingToExportError`.

    `may_see` selects the turns to include. It is also asked about the turns of the session's children, and of the
    session that it was forked from. Turns that fail `may_trace` keep only what their thread showed. `may_read` is asked
    about the origin of each message and call.
    """
    transcript = load(conn, session, bound)
    return written(restricted(transcript, may_see, may_trace or may_see, may_read), kind)


def written(transcript: Transcript, kind: Format) -> Export:
    """Render a transcript that is already redacted for its reader. Raises `NothingToExportError`."""
    if not (transcript.turns or transcript.children):
        raise NothingToExport("This session has no turn that you can export.")
    suffix, media_type, render = _RENDERERS[kind]
    text = render(transcript)
    if not text:
        raise NothingToExport(" ".join([_WHY_EMPTY[kind], *transcript.notes]))
    name = f"session-{transcript.session.id}.{suffix}"
    return Export(name, media_type, text.encode(errors="replace"), transcript.notes)
