"""Renders a transcript in OpenAI's fine-tuning formats: conversations, and preference pairs made from retries."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, zip_longest

from agent.context.history import SessionHistory
from agent.llm.apis import chat_completions
from agent.llm.apis.base import Json, ProviderQuirks
from agent.llm.base import HistoryEntry, ModelRequest, UsageTracker
from agent.util import formatting, model_texts
from bot.features.exports.transcript import SessionTranscript, TurnTranscript
from storage.records import AnnotationKind, BillingScope, Message, MessageRole, Session, TurnState


def render_conversations(transcript: SessionTranscript) -> str:
    return _json_lines(_conversations(transcript, ()))


def render_preference_pairs(transcript: SessionTranscript) -> str:
    return _json_lines(_pairs(transcript))


def fixed_instructions(session: Session) -> str:
    """Return the part of the system prompt that depends on neither the config nor the time. The rest is not stored."""
    return formatting.paragraphs(model_texts.GROUND_RULES, model_texts.DELEGATED if session.parent_id else "")


def _json_lines(examples: Iterable[Json]) -> str:
    # Written as ASCII, because some readers treat U+2028 and U+0085 as the end of a line.
    return "".join(json.dumps(example) + "\n" for example in examples)


def _conversations(transcript: SessionTranscript, parents: Sequence[HistoryEntry]) -> Iterator[Json]:
    """Yield one conversation for each stretch between two summaries, since the model never saw across a summary."""
    shared = next(
        (end for end, entry in enumerate(parents, 1) if entry.message.id == transcript.previous_message_id), 0
    )
    path = list(parents[:shared])
    path += (entry for record in transcript.turns for entry in record.entries)
    good = {record.turn.id for record in transcript.turns if _is_exemplary(record) and record.score >= 0}
    for end, entry in enumerate(path, 1):
        if entry.message.summary or end == len(path):
            history = _history(path[: end - 1], entry)
            written = _as_chat_messages(transcript.session, history)
            answers = [message for message in written if message["role"] == "assistant"]
            for answer, weight in zip(answers, _weights(history.entries, good), strict=True):
                answer["weight"] = weight
            if trimmed := list(dropwhile(lambda message: not message.get("weight"), reversed(written))):
                yield {"messages": trimmed[::-1]}
    for child in transcript.children:
        yield from _conversations(child, path)


def _weights(entries: Sequence[HistoryEntry], good: Collection[str]) -> Iterator[int]:
    """Yield each answer's training weight. Two answers in a row are written as one message, and get one weight."""
    for entry, following in zip_longest(entries, entries[1:]):
        if _is_answer(entry) and (entry.calls or not (following and _is_answer(following))):
            yield int(entry.message.turn_id in good)


def _pairs(transcript: SessionTranscript) -> Iterator[Json]:
    path: list[HistoryEntry] = []
    for kept in transcript.turns:
        for earlier in kept.earlier:
            better, worse = (earlier, kept) if earlier.score > max(kept.score, 0) else (kept, earlier)
            if pair := _pair(transcript.session, path, better, worse):
                yield pair
        path += kept.entries


def _pair(session: Session, path: Sequence[HistoryEntry], better: TurnTranscript, worse: TurnTranscript) -> Json | None:
    """Return the preference pair for two attempts at one request, or None if they do not make a usable pair."""
    if not (_is_exemplary(better) and better.score >= 0 and _is_whole(worse)):
        return None
    difference = _first_difference(better, worse)
    if not difference:
        return None
    better_answer, worse_answer = difference
    before = [*path, *better.entries[: better.entries.index(better_answer)]]
    prompt, preferred = _prompt_and_answer(session, before, better_answer)
    _, rejected = _prompt_and_answer(session, [], worse_answer)
    return {"input": {"messages": prompt}, "preferred_output": [preferred], "non_preferred_output": [rejected]}


def _first_difference(one: TurnTranscript, other: TurnTranscript) -> tuple[HistoryEntry, HistoryEntry] | None:
    """Return the first answers in which two attempts differ, or None if their inputs differed before that."""
    for ours, theirs in zip(_from_shared(one, other), _from_shared(other, one), strict=False):
        if _comparable(ours) != _comparable(theirs):
            return (ours, theirs) if _is_answer(ours) and _is_answer(theirs) else None
        if [call.result for call in ours.calls] != [call.result for call in theirs.calls]:
            break
    return None


def _from_shared(record: TurnTranscript, other: TurnTranscript) -> Iterator[HistoryEntry]:
    """Yield an attempt's entries from the first request that both attempts share.

    This leaves out bystanders' messages, and the words with which one person retries another person's request.
    """
    shared = {_identity(entry.message) for entry in other.entries}
    addressed = (entry for entry in record.entries if not _is_overheard(entry.message))
    return dropwhile(lambda entry: not (entry.message.source and _identity(entry.message) in shared), addressed)


def _identity(message: Message) -> tuple[str, float]:
    return message.source, message.created_at


def _is_overheard(message: Message) -> bool:
    return message.role is MessageRole.CONTEXT and not (message.author and message.author.automatic)


def _comparable(entry: HistoryEntry) -> object:
    return model_texts.render_message(entry.message), [call.fingerprint for call in entry.calls]


def _is_answer(entry: HistoryEntry) -> bool:
    return entry.message.role is MessageRole.ASSISTANT


def _is_whole(record: TurnTranscript) -> bool:
    """Return whether a turn ran to its end, and the export has everything that the model based it on."""
    turn_messages = [entry.message for entry in record.entries]
    changed = any(message.is_annotated(AnnotationKind.DELETED, AnnotationKind.EDITED) for message in turn_messages)
    lost = changed or any(file.picture for message in turn_messages for file in message.files)
    asked = any(message.role is MessageRole.REQUEST for message in turn_messages)
    return record.turn.state is TurnState.DONE and asked and not (lost or record.withheld)


def _is_exemplary(record: TurnTranscript) -> bool:
    return _is_whole(record) and not record.turn.cut


def _prompt_and_answer(
    session: Session, before: Sequence[HistoryEntry], answer: HistoryEntry
) -> tuple[list[Json], Json]:
    """Return the messages that led to an answer, and the answer without the results of its calls."""
    written = _as_chat_messages(session, _history(before, answer))
    *prompt, reply = written[: len(written) - len(answer.calls)]
    return prompt, reply


def _history(before: Sequence[HistoryEntry], last: HistoryEntry) -> SessionHistory:
    start = next((index for index in range(len(before), 0, -1) if before[index - 1].message.summary), 0)
    entries = [*before[start:], last]
    summary = before[start - 1].message.summary if start else ""
    return SessionHistory(entries, summary, gap=bool(entries[0].message.parent_id and not summary))


def _as_chat_messages(session: Session, history: SessionHistory) -> list[Json]:
    """Return a history as chat messages. It uses the code that builds model requests, without any stored reasoning."""
    request = ModelRequest(
        fixed_instructions(session),
        history.entries,
        (),
        UsageTracker(BillingScope("", "", session.id)),
        lead=history.preamble,
    )
    return list(chat_completions.build_chat_body(request, ProviderQuirks(origin=""))["messages"])
