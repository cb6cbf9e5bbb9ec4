"""A transcript in OpenAI's formats for fine-tuning: conversations, and preference pairs from retries."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, zip_longest

from agent import wording
from agent.context.history import History
from agent.models import chat
from agent.models.contract import Entry, Request, Tab
from agent.models.wire import Json, Manner
from bot.exports.records import Transcript, TurnRecord
from storage.deletion.markers import DELETED, EDITED_SINCE
from storage.records import Message, Payer, Role, Session, TurnState


def conversations(transcript: Transcript) -> str:
    return _lines(_conversations(transcript, ()))


def pairs(transcript: Transcript) -> str:
    return _lines(_pairs(transcript))


def instructions(session: Session) -> str:
    """The part that neither the config nor the moment decides. The rest is not stored."""
    return wording.paragraphs(wording.GROUND_RULES, wording.DELEGATED if session.parent_id else "")


def _lines(examples: Iterable[Json]) -> str:
    # As ASCII, because some readers take U+2028 and U+0085 for the end of a line.
    return "".join(json.dumps(each) + "\n" for each in examples)


def _conversations(transcript: Transcript, parents: Sequence[Entry]) -> Iterator[Json]:
    """One for each stretch between two summaries, as the model never saw across one."""
    shared = next((end for end, each in enumerate(parents, 1) if each.message.id == transcript.follows), 0)
    path = list(parents[:shared])
    path += (entry for record in transcript.turns for entry in record.entries)
    good = {record.turn.id for record in transcript.turns if _is_exemplary(record) and record.score >= 0}
    for end, entry in enumerate(path, 1):
        if entry.message.summary or end == len(path):
            history = _history(path[: end - 1], entry)
            written = _written(transcript.session, history)
            answers = [each for each in written if each["role"] == "assistant"]
            for answer, weight in zip(answers, _weights(history.entries, good), strict=True):
                answer["weight"] = weight
            if trimmed := list(dropwhile(lambda each: not each.get("weight"), reversed(written))):
                yield {"messages": trimmed[::-1]}
    for child in transcript.children:
        yield from _conversations(child, path)


def _weights(entries: Sequence[Entry], good: Collection[str]) -> Iterator[int]:
    """Two answers in a row are written as one message."""
    for entry, following in zip_longest(entries, entries[1:]):
        if _is_answer(entry) and (entry.calls or not (following and _is_answer(following))):
            yield int(entry.message.turn_id in good)


def _pairs(transcript: Transcript) -> Iterator[Json]:
    path: list[Entry] = []
    for kept in transcript.turns:
        for earlier in kept.earlier:
            better, worse = (earlier, kept) if earlier.score > max(kept.score, 0) else (kept, earlier)
            usable = _is_exemplary(better) and better.score >= 0 and _is_whole(worse)
            if usable and (parting := _parting(better, worse)):
                before = [*path, *better.entries[: better.entries.index(parting[0])]]
                prompt, preferred = _answered(transcript.session, before, parting[0])
                _, rejected = _answered(transcript.session, [], parting[1])
                yield {
                    "input": {"messages": prompt},
                    "preferred_output": [preferred],
                    "non_preferred_output": [rejected],
                }
        path += kept.entries


def _parting(one: TurnRecord, other: TurnRecord) -> tuple[Entry, Entry] | None:
    """The first answers in which two tries differ. None if they were told different things before that."""
    for ours, theirs in zip(_from_shared(one, other), _from_shared(other, one), strict=False):
        if _said(ours) != _said(theirs):
            return (ours, theirs) if _is_answer(ours) and _is_answer(theirs) else None
        if [call.result for call in ours.calls] != [call.result for call in theirs.calls]:
            break
    return None


def _from_shared(record: TurnRecord, other: TurnRecord) -> Iterator[Entry]:
    """Without what was overheard, or the words with which one person asks another's request again."""
    shared = {_origin(each.message) for each in other.entries}
    told = (each for each in record.entries if not _is_overheard(each.message))
    return dropwhile(lambda each: not (each.message.source and _origin(each.message) in shared), told)


def _origin(message: Message) -> tuple[str, float]:
    return message.source, message.created_at


def _is_overheard(message: Message) -> bool:
    return message.role is Role.CONTEXT and not (message.author and message.author.automatic)


def _said(entry: Entry) -> object:
    return wording.as_heard(entry.message), [call.fingerprint for call in entry.calls]


def _is_answer(entry: Entry) -> bool:
    return entry.message.role is Role.ASSISTANT


def _is_whole(record: TurnRecord) -> bool:
    """Whether it ran to its end, and the file has all that it went by."""
    said = [each.message for each in record.entries]
    changed = any(each.text == DELETED or each.text.endswith(EDITED_SINCE) for each in said)
    lost = changed or any(file.picture for each in said for file in each.files)
    asked = any(each.role is Role.REQUEST for each in said)
    return record.turn.state is TurnState.DONE and asked and not (lost or record.withheld)


def _is_exemplary(record: TurnRecord) -> bool:
    return _is_whole(record) and not record.turn.cut


def _answered(session: Session, before: Sequence[Entry], answer: Entry) -> tuple[list[Json], Json]:
    """What led to an answer, and the answer without its calls' results."""
    written = _written(session, _history(before, answer))
    *prompt, said = written[: len(written) - len(answer.calls)]
    return prompt, said


def _history(before: Sequence[Entry], last: Entry) -> History:
    start = next((index for index in range(len(before), 0, -1) if before[index - 1].message.summary), 0)
    entries, summary = [*before[start:], last], before[start - 1].message.summary if start else ""
    return History(entries, summary, gap=bool(entries[0].message.parent_id and not summary))


def _written(session: Session, history: History) -> list[Json]:
    """By the code that writes a request, for a server that gets nobody's reasoning back."""
    request = Request(instructions(session), history.entries, (), Tab(Payer("", "", session.id)), lead=history.lead)
    return list(chat.body(request, Manner(origin=""))["messages"])
