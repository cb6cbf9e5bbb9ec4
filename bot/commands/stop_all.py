"""`!stop all`: an admin ends all work, on every account and replica."""

from collections import defaultdict

from agent.dispatch.base import WakeupTopic
from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.bridge.addressing import is_request
from bot.bridge.visit import Visit
from bot.inbound.stored_inbox import decode_event
from channels.base import Inbound
from storage.queries import audit, inbox, outbox, runs, sessions
from storage.records import AuditEvent, OutboxEntry, PostContent, PostKind, Run, Thread, family_of
from storage.schema.columns import new_id


def stop_all(visit: Visit) -> None:
    where = (visit.thread.account, visit.thread.place)
    if not visit.services.directory.is_admin(visit.person):
        audit.add(visit.conn, AuditEvent(visit.now, "stop all refused", visit.person, *where))
        visit.tell("Only an admin can stop everything, so I stopped nothing. `!stop` ends what I am doing here.")
        return
    notice = PostContent(f"Stopped by {escape_markdown(visit.person.name)}. I won't answer what was waiting.")
    waiting = sum(_cancel_arrivals(visit, account, notice) for account in visit.services.health.channels)

    runs_of: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs.all_unfinished(visit.conn):
        runs_of[family_of(run.session_id or "")].append(run)
    families = {each.family for each in sessions.unfinished(visit.conn)} | runs_of.keys()
    turns = halted = 0
    # Sorted, so that two transactions lock the sessions in the same order. Runs with no session have the family "".
    for family in sorted(families):
        halted += sum(visit.services.controls.stop(visit.conn, run, visit.person, visit.now) for run in runs_of[family])
        if not family:
            continue
        stopped = visit.services.steering.stop(visit.conn, family, visit.person)
        turns += stopped.turn + stopped.children
        waiting += stopped.waiting
        session = sessions.get(visit.conn, family)
        visit.services.dispatcher.signal(visit.conn, WakeupTopic.WORK, session.account)
        if stopped.waiting and not runs_of[family]:
            SessionWriter(visit.conn, visit.services.dispatcher, session, visit.now).post(PostKind.NOTICE, notice)

    counts = f"Turns: {turns}. Waiting requests: {waiting}. Runs: {halted}."
    audit.add(visit.conn, AuditEvent(visit.now, "all stopped", visit.person, *where, detail=counts))
    lead = f"Stopped everything. {counts}" if turns or waiting or halted else "Nothing was running."
    visit.say(f"{lead} New requests still start, unless you `!pause` me.")


def _cancel_arrivals(visit: Visit, account: str, notice: PostContent) -> int:
    """Cancel an account's requests that arrived before the command and are still in the inbox."""
    services, cancelled = visit.services, 0
    for arrival in inbox.unhandled(visit.conn, account):
        if arrival.id > visit.arrival_id or not isinstance(event := decode_event(arrival), Inbound):
            continue
        thread = Thread(account, event.place, event.thread)
        binding = sessions.get_binding(visit.conn, thread)
        if is_request(event, services.intent(event), binding) and inbox.mark_handled(visit.conn, arrival.id):
            cancelled += 1
            post = OutboxEntry(
                marker=new_id(),
                thread=thread,
                kind=PostKind.NOTICE,
                content=notice,
                created_at=visit.now,
                session_id=binding.session_id if binding else None,
                private_to=event.sender if event.slash else None,
                handle=event.handle,
            )
            outbox.add(visit.conn, post)
    for topic in (WakeupTopic.OUTBOX, WakeupTopic.HANDLED) if cancelled else ():
        services.dispatcher.signal(visit.conn, topic, account)
    return cancelled
