"""Renders a transcript as Markdown, in which nobody's text can become a heading, a tag or an image."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from agent.llm.apis.base import tool_result_text
from agent.llm.base import HistoryEntry
from agent.util.formatting import code_block, one_line, paragraphs
from bot.features.exports.transcript import SessionTranscript, TurnTranscript
from storage.records import MessageRole, ModelUsage, StoredFile, ToolCall, TurnState

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Matches a tag, an image, a link definition (which would apply to the whole file), or a link that is not to the web.
_UNSAFE_MARKUP = re.compile(r"<|!\[|\]:|\]\((?!https?://)")
_ROLES = {MessageRole.STEER: "steering", MessageRole.CONTEXT: "overheard"}
_ENDINGS = {
    TurnState.RUNNING: "Still under way.",
    TurnState.PARKED: "Still waiting.",
    TurnState.STOPPED: "Stopped.",
    TurnState.FAILED: "Failed.",
}


def render_markdown(transcript: SessionTranscript) -> str:
    total = _describe_usage([usage for member in transcript.family() for usage in member.usage])
    blocks = [f"# Session {transcript.session.id}", *transcript.notes, total and f"In all: {total}."]
    for member in transcript.family():
        if member is not transcript:
            kind = f"Subagent {_escaped(member.session.name)}" if member.session.name else "Workflow step"
            blocks.append(f"# {kind} ({member.session.id})")
        blocks += (block for record in member.turns for block in _turn_blocks(record))
    return _CONTROLS.sub("\ufffd", paragraphs(*blocks)) + "\n"


def _turn_blocks(record: TurnTranscript) -> Iterator[str]:
    for entry in record.entries:
        yield from _entry_blocks(entry, record)
    turn = record.turn
    cause = turn.result if turn.state is TurnState.FAILED else turn.cut
    models = _escaped(", ".join(dict.fromkeys(request.model for request in record.usage)))
    parts = [
        f"{_ENDINGS.get(turn.state, '')} {_escaped(cause)}".strip(),
        f"Try {len(record.earlier) + 1}" if record.earlier else "",
        f"Feedback {record.score:+}" if record.score else "",
        models and f"{models}: {_describe_usage(record.usage)}",
    ]
    if footer := " · ".join(filter(None, parts)):
        yield f"*{footer}*"


def _entry_blocks(entry: HistoryEntry, record: TurnTranscript) -> Iterator[str]:
    message = entry.message
    author = message.author
    role = "" if author and author.automatic else _ROLES.get(message.role, "")
    name = _escaped(author.name) if author else "Threadhand"
    who = f"{name} ({role})" if author and role else name
    yield f"## {who} · {datetime.fromtimestamp(message.created_at, UTC):%Y-%m-%d %H:%M} UTC"
    if message.text:
        yield _verbatim(message.text) if author else _quoted(message.text)
    yield "\n".join(map(_file_line, message.files))
    for call in entry.calls:
        yield from _call_blocks(call, record)
    if message.summary:
        yield from ("## Summary of all above", _verbatim(message.summary))


def _call_blocks(call: ToolCall, record: TurnTranscript) -> Iterator[str]:
    decision = record.decisions.get(call.id, "")
    yield f"### Call {_escaped(call.tool)}: {call.state}"
    yield decision and f"Prompt: {_escaped(decision)}"
    if record.calls_withheld:
        yield "Its arguments and its result are withheld."
    else:
        yield from (code_block(call.arguments, "json"), _verbatim(tool_result_text(call)))


def _file_line(file: StoredFile) -> str:
    about = f"not read: {file.problem}" if file.problem else f"{file.media_type}, {file.size:,} bytes"
    return f"- File {_escaped(file.name)} ({_escaped(about)})"


def _describe_usage(usage: Sequence[ModelUsage]) -> str:
    if not usage:
        return ""
    tokens = f"{sum(request.input_tokens + request.output_tokens for request in usage):,} tokens"
    priced = [request.usd for request in usage if request.usd is not None]
    unpriced = any(request.usd is None and request.input_tokens for request in usage)
    if any(request.estimated for request in usage):
        tokens = f"about {tokens}"
    if not priced:
        return tokens
    return f"{tokens}, {'at least ' if unpriced else ''}${sum(priced):.4f}"


def _escaped(text: str) -> str:
    """Return a text on one line, with all Markdown syntax escaped."""
    return re.sub(r"[\\`*_\[\]~|<>&#$@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(text, 500))


def _verbatim(text: str) -> str:
    return code_block(text.replace("\r\n", "\n"), "text")


def _quoted(answer: str) -> str:
    """Put the model's own Markdown in a block quote, which closes whatever the model left open."""
    if _UNSAFE_MARKUP.search(answer):
        return _verbatim(answer)
    return "\n".join(f"> {line}" if line else ">" for line in re.split(r"\r?\n", answer))
