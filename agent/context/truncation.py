"""Shortens the entries that a model is shown. The stored text stays whole, and the model is told how to read it."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agent.context import sizes
from agent.context.history import SessionHistory, last_request
from agent.llm.base import HistoryEntry
from agent.tools.execution import result_id, truncate_for_model
from storage.records import MessageRole, ProviderState, ToolCall

TRIMMED_CHARS = 400
"""The length to which an old tool result is cut."""
MIN_TEXT_CHARS = 128
"""A text is cut no shorter than this, as long as there are entries that can be dropped instead."""


def message_id(entry: HistoryEntry) -> str:
    """Return the name under which `read_attachment` reads the entry's whole text."""
    return f"message-{entry.message.id}"


def visible_entries(history: SessionHistory, room: int) -> list[HistoryEntry]:
    """Return the entries that are not skipped, with old results and oversized messages cut.

    The same history and a similar room give the same bytes, so that a provider's prompt cache stays valid.
    """
    request = last_request(history.entries)
    kept = (entry for entry in history.entries if entry.message.id > history.skipped_to or entry is request)
    return [_visible_entry(entry, history, room) for entry in kept]


def _visible_entry(entry: HistoryEntry, history: SessionHistory, room: int) -> HistoryEntry:
    if entry.calls and entry.message.id <= history.trimmed_to:
        calls = [_shorten_result(call, TRIMMED_CHARS) for call in entry.calls]
        has_long_result = any(len(call.result) > TRIMMED_CHARS for call in entry.calls)
        entry = replace(entry, calls=calls, truncated=entry.truncated or has_long_result)
    # Most entries are short, and this cheap test saves counting their bytes.
    may_be_long = entry.message.files or len(entry.message.text) > room // 8
    if may_be_long and not entry.calls and sizes.entry_size(entry) > room * 0.75:
        return _halve_until_fit([entry], _floor_power_of_two(room // 3))[0]
    return entry


def squeeze_entries(entries: Sequence[HistoryEntry], room: int) -> list[HistoryEntry]:
    """Force the entries into the room, when even the tail is too long.

    Texts are shortened first, and then entries are dropped. The turn's request and its latest step are always kept.
    """
    entries = _halve_until_fit(entries, room)
    request = last_request(entries)
    excess = sizes.entries_size(entries) - room
    kept = []
    for entry in entries:
        if excess > 0 and entry is not request and entry is not entries[-1]:
            excess -= sizes.entry_size(entry)
        else:
            kept.append(entry)
    if excess > 0:
        kept = [_without_files_and_provider_state(entry) for entry in kept]
    while sizes.entries_size(kept) > room and len(kept[-1].calls) > 1:
        kept[-1] = replace(kept[-1], calls=kept[-1].calls[:-1])
    return _halve_until_fit(kept, room, min_chars=8)


def _halve_until_fit(entries: Sequence[HistoryEntry], room: int, min_chars: int = MIN_TEXT_CHARS) -> list[HistoryEntry]:
    """Halve the limit on the length of each text until the entries fit, or until the limit is below `min_chars`."""
    max_chars = _floor_power_of_two(room)
    result = list(entries)
    while sizes.entries_size(result) > room and max_chars >= min_chars:
        result = [shorten_entry(entry, max_chars) for entry in entries]
        max_chars //= 2
    return result


def shorten_entry(entry: HistoryEntry, max_chars: int) -> HistoryEntry:
    """Cut each of the entry's texts: its message, its files' excerpts, and its calls' arguments and results."""
    files = tuple(replace(file, excerpt=file.excerpt[:max_chars]) for file in entry.message.files)
    message = replace(
        entry.message, text=truncate_for_model(entry.message.text, max_chars, message_id(entry)), files=files
    )
    calls = [_shorten_arguments(_shorten_result(call, max_chars), max_chars) for call in entry.calls]
    texts = [entry.message.text, *(call.result for call in entry.calls)]
    return HistoryEntry(message, calls, truncated=entry.truncated or any(len(text) > max_chars for text in texts))


def _shorten_result(call: ToolCall, max_chars: int) -> ToolCall:
    if len(call.result) <= max_chars:
        return call
    return replace(call, result=truncate_for_model(call.result, max_chars, result_id(call)))


def _shorten_arguments(call: ToolCall, max_chars: int) -> ToolCall:
    if len(call.arguments) <= 2 * max_chars:
        return call
    return replace(call, arguments=json.dumps({"cut_short": call.arguments[:max_chars]}, ensure_ascii=False))


def _without_files_and_provider_state(entry: HistoryEntry) -> HistoryEntry:
    message = entry.message
    replay = message.replay and ProviderState(message.replay.origin)
    text = message.text or ("(files, too many to show)" if message.role is not MessageRole.ASSISTANT else "")
    return replace(entry, message=replace(message, text=text, files=(), replay=replay))


def _floor_power_of_two(size: int) -> int:
    return 1 << max(size.bit_length() - 1, 0)
