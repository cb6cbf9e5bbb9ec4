"""`!memory`, which lists and deletes the memories that are known here."""

import re
from dataclasses import replace

from agent.util.formatting import escape_markdown, one_line
from bot.bridge.visit import Visit
from bot.features.memory import store
from bot.features.memory.service import MemoryService
from bot.features.memory.store import Memory as Kept
from storage.queries import audit
from storage.records import AuditEvent, Session

TAKES = r"(delete|forget)(\s+\d{1,9})+|search\s+.+"
MOST_LISTED = 30
_KINDS = {"person": "yours", "place": "this place's", "project": "the project's"}


def memory(visit: Visit, argument: str) -> None:
    kept = visit.services.agent_registry.memory
    session = replace(visit.session, places=visit.prepared.places, direct_with=visit.direct_with)
    assert kept
    seen, (verb, _, rest) = (visit.conn, session, [visit.person]), " ".join(argument.split()).partition(" ")
    if verb.lower() in ("delete", "forget"):
        return visit.say(
            " ".join(_delete(visit, session, kept, int(each)) for each in re.findall(r"\d+", rest)[:MOST_LISTED])
        )
    found = kept.search(*seen, rest, MOST_LISTED) if rest else kept.latest(*seen, MOST_LISTED + 1)
    if not found:
        return visit.whisper("No memory matches." if rest else "I have no memories here. Ask me to remember something.")
    more = " There are more: `!memory search WORDS` finds them." if len(found) > MOST_LISTED else ""
    return visit.whisper("\n".join([*map(_row, found[:MOST_LISTED]), "", f"`!memory delete N` deletes one.{more}"]))


def _delete(visit: Visit, session: Session, kept: MemoryService, number: int) -> str:
    if not (found := kept.get(visit.conn, session, [visit.person], number)):
        return f"There is no memory {number} here."
    if not kept.may_delete(found, visit.person):
        return f"Memory {number} is for {escape_markdown(found.author.name)} or an admin to delete."
    store.remove(visit.conn, number)
    audit.add(
        visit.conn,
        AuditEvent(visit.now, "memory deleted", visit.person, session.account, session.place, detail=str(number)),
    )
    return f"Memory {number} is deleted."


def _row(kept: Kept) -> str:
    kind = _KINDS[kept.audience.partition(":")[0]]
    return f"- **{kept.id}** {escape_markdown(one_line(kept.text, 300))} ({kind}, from {escape_markdown(kept.author.name)})"
