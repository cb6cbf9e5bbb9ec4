"""The entry point for exports, shared by the chat command, the command line and the console."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from importlib.metadata import version

from sqlalchemy import Connection

from bot.features.exports.atif import render_atif
from bot.features.exports.fine_tuning import render_conversations, render_preference_pairs
from bot.features.exports.loader import load_transcript
from bot.features.exports.markdown import render_markdown
from bot.features.exports.redaction import TurnCheck, redact_transcript
from bot.features.exports.transcript import ExportLimits, SessionTranscript
from storage.records import Session
from storage.records.redaction import OriginCheck

SERVER_LIMITS = ExportLimits(messages=500, chars=500_000, tries=10)
"""The limits in a running server, where an export holds up other work in the SQLite writer or on the event loop."""
NO_LIMITS = ExportLimits(math.inf, math.inf, math.inf)


class ExportFormat(StrEnum):
    """The file formats in which a session can be exported."""

    MARKDOWN = auto()
    JSONL = auto()
    PAIRS = auto()
    ATIF = auto()


_RENDERERS: dict[ExportFormat, tuple[str, str, Callable[[SessionTranscript], str]]] = {
    ExportFormat.MARKDOWN: ("md", "text/markdown", render_markdown),
    ExportFormat.JSONL: ("jsonl", "application/jsonl", render_conversations),
    ExportFormat.PAIRS: ("pairs.jsonl", "application/jsonl", render_preference_pairs),
    ExportFormat.ATIF: (
        "atif.json",
        "application/json",
        lambda transcript: render_atif(transcript, version("threadhand")),
    ),
}
"""The file suffix, the media type and the rendering function of each format."""
_WHY_EMPTY = {
    ExportFormat.JSONL: (
        "There is no answer to train on. It takes a turn that ended well, has no 👎, and is whole here."
    ),
    ExportFormat.PAIRS: "There is no preference pair. It takes a `!retry` that got another answer to the same request.",
}


class NothingToExportError(Exception):
    """The export would be empty. The message tells the person why."""


@dataclass(frozen=True, slots=True)
class ExportFile:
    """A finished export: a file's name, its type and its content."""

    name: str
    media_type: str
    data: bytes
    notes: tuple[str, ...]
    """Sentences that say what the file lacks. JSONL has no room to say so itself."""


def export_session(
    conn: Connection,
    session: Session,
    export_format: ExportFormat,
    may_see: TurnCheck,
    *,
    may_read: OriginCheck,
    may_trace: TurnCheck | None = None,
    limits: ExportLimits = SERVER_LIMITS,
) -> ExportFile:
    """Load a session, redact it for its reader, and render it. Raises `NothingToExportError`.

    `may_see` selects the turns to include. It is also asked about the turns of the session's children, and of the
    session that it was forked from. Turns that fail `may_trace` keep only what their thread showed. `may_read` is asked
    about the origin of each message and call.
    """
    transcript = load_transcript(conn, session, limits)
    return render_export(redact_transcript(transcript, may_see, may_trace or may_see, may_read), export_format)


def render_export(transcript: SessionTranscript, export_format: ExportFormat) -> ExportFile:
    """Render a transcript that is already redacted for its reader. Raises `NothingToExportError`."""
    if not (transcript.turns or transcript.children):
        raise NothingToExportError("This session has no turn that you can export.")
    suffix, media_type, render = _RENDERERS[export_format]
    text = render(transcript)
    if not text:
        raise NothingToExportError(" ".join([_WHY_EMPTY[export_format], *transcript.notes]))
    name = f"session-{transcript.session.id}.{suffix}"
    return ExportFile(name, media_type, text.encode(errors="replace"), transcript.notes)
