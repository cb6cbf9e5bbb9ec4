"""`!stop`, which ends the work in a thread, and `!stop all`, with which an admin ends all work on every replica."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from agent.dispatch.base import WakeupTopic
from agent.sessions.steering import SteeringService
from agent.sessions.writer import SessionWriter
from bot.inbound.actions.stop import SessionStopService, stopped_notice
from bot.inbound.ordering import earlier_unhandled_events
from bot.inbound.routing import is_request
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.message_context import MessageContext
from channels.base import Inbound
from storage.queries import audit, inbox, inputs, outbox, runs, sessions, turns
from storage.records import AuditEvent, OutboxEntry, PostKind, Run, Thread, family_of
from storage.schema.columns import new_id


@dataclass(frozen=True)
class StopCommand:
    """The `!stop` command."""

    stops: SessionStopService
    steering: SteeringService
    registry: CommandRegistry
    accounts: Collection[str]

    def run(self, ctx: MessageContext, argument: str) -> None:
        if argument.lower().rstrip(".!") != "all":
            self._stop_here(ctx)
        elif ctx.is_admin:
            self._stop_everything(ctx)
        else:
            event = AuditEvent(ctx.now, "stop all refused", ctx.person, ctx.thread.account, ctx.thread.place)
            audit.add(ctx.conn, event)
            refusal = "Only an admin can stop everything, so I stopped nothing. `!stop` ends what I am doing here."
            ctx.reply(refusal, visibility="prefer_private")

    def _stop_here(self, ctx: MessageContext) -> None:
        """In a thread, stop the turns of all its sessions. Outside a thread, stop the sender's turns in that place."""
        cancelled = self._cancel_overtaken_requests(ctx)
        # A request that was too far along to be cancelled may have just given the thread a session.
        ctx.binding = sessions.get_binding(ctx.conn, ctx.thread)
        families = sorted({family_of(session_id) for session_id in _sessions_to_stop(ctx)})
        ctx.dispatcher.signal(ctx.conn, WakeupTopic.WORK, ctx.thread.account)
        unfinished = (run for family in families for run in runs.of_session(ctx.conn, family, unfinished=True))
        stopped_runs = self.stops.stop_runs(ctx.conn, unfinished, ctx.person, ctx.now)
        results = [self.steering.stop(ctx.conn, family, ctx.person) for family in families]

        dropped = cancelled + sum(result.waiting for result in results)
        if dropped:
            messages = f"{dropped} messages that were" if dropped > 1 else "message that was"
            ctx.reply(f"Stopped. I won't answer the {messages} waiting.")
        elif not (stopped_runs or any(result.turn or result.children for result in results)):
            ctx.reply("There is nothing to stop here.")
        elif ctx.is_top_level or not any(_turn_announces_stop(ctx, family) for family in families):
            ctx.reply("Stopped.")

    def _cancel_overtaken_requests(self, ctx: MessageContext) -> int:
        """Cancel the requests that this stop has overtaken, because they must not start a turn after it."""
        cancelled = 0
        for earlier in earlier_unhandled_events(ctx, ctx.event.place, self.registry):
            is_here = earlier.event.thread == ctx.event.thread and (ctx.is_direct or not ctx.is_top_level)
            is_own = ctx.is_top_level and earlier.event.sender == ctx.person.id
            if (is_here or is_own) and is_request(earlier.event, earlier.intent, ctx.binding if is_here else None):
                cancelled += inbox.mark_handled(ctx.conn, earlier.inbox_id)
        return cancelled

    def _stop_everything(self, ctx: MessageContext) -> None:
        dropped = sum(self._cancel_all_requests(ctx, account) for account in self.accounts)
        runs_by_family: defaultdict[str, list[Run]] = defaultdict(list)
        for run in runs.all_unfinished(ctx.conn):
            runs_by_family[family_of(run.session_id or "")].append(run)
        families = {session.family for session in sessions.unfinished(ctx.conn)} | runs_by_family.keys()

        stopped_turns = stopped_runs = 0
        # Sorted, so that two transactions lock the sessions in the same order. Runs with no session have the family "".
        for family in sorted(families):
            stopped_runs += self.stops.stop_runs(ctx.conn, runs_by_family[family], ctx.person, ctx.now)
            if not family:
                continue
            result = self.steering.stop(ctx.conn, family, ctx.person)
            stopped_turns += result.turn + result.children
            dropped += result.waiting
            session = sessions.get(ctx.conn, family)
            ctx.dispatcher.signal(ctx.conn, WakeupTopic.WORK, session.account)
            if result.waiting and not runs_by_family[family]:
                SessionWriter(ctx.conn, ctx.dispatcher, session, ctx.now).post(
                    PostKind.NOTICE, stopped_notice(ctx.person)
                )

        counts = f"Turns: {stopped_turns}. Waiting requests: {dropped}. Runs: {stopped_runs}."
        event = AuditEvent(ctx.now, "all stopped", ctx.person, ctx.thread.account, ctx.thread.place, detail=counts)
        audit.add(ctx.conn, event)
        lead = f"Stopped everything. {counts}" if stopped_turns or dropped or stopped_runs else "Nothing was running."
        ctx.reply(f"{lead} New requests still start, unless you `!pause` me.")

    def _cancel_all_requests(self, ctx: MessageContext, account: str) -> int:
        """Cancel an account's requests that arrived before the command and are still in the inbox. Tell each thread."""
        cancelled = 0
        for parsed in self.stops.unhandled_events(ctx.conn, account):
            event = parsed.event
            if parsed.inbox_id > ctx.inbox_id or not isinstance(event, Inbound):
                continue
            thread = Thread(account, event.place, event.thread)
            binding = sessions.get_binding(ctx.conn, thread)
            if is_request(event, parsed.intent, binding) and inbox.mark_handled(ctx.conn, parsed.inbox_id):
                cancelled += 1
                post = OutboxEntry(
                    marker=new_id(),
                    thread=thread,
                    kind=PostKind.NOTICE,
                    content=stopped_notice(ctx.person),
                    created_at=ctx.now,
                    session_id=binding.session_id if binding else None,
                    private_to=event.sender if event.slash else None,
                    handle=event.handle,
                )
                outbox.add(ctx.conn, post)
        if cancelled:
            ctx.dispatcher.signal(ctx.conn, WakeupTopic.OUTBOX, account)
            ctx.dispatcher.signal(ctx.conn, WakeupTopic.HANDLED, account)
        return cancelled


def _sessions_to_stop(ctx: MessageContext) -> set[str]:
    session_ids: set[str] = set()
    if ctx.thread.root:  # Grouped deliveries share a thread, which is bound to only one of their sessions.
        session_ids |= {session.id for session in sessions.in_thread(ctx.conn, ctx.thread)}
    if ctx.binding:
        in_thread = sessions.in_thread(ctx.conn, ctx.thread)
        session_ids.add(ctx.binding.session_id)
        session_ids |= {session.id for session in in_thread if session.aside_of or session.shown_in}
    if ctx.is_top_level:
        session_ids |= _senders_sessions_in_place(ctx)
    return session_ids


def _senders_sessions_in_place(ctx: MessageContext) -> set[str]:
    """Return the sessions of this place in which the sender has a waiting request, a turn or a run."""
    account, place = ctx.thread.account, ctx.thread.place
    askers = [
        *inputs.requesters_in(ctx.conn, account, place),
        *((turn.session_id, turn.requester) for turn in turns.active_in(ctx.conn, account, place)),
        *((run.session_id, run.authors[0]) for run in runs.unfinished_in(ctx.conn, account, place) if run.session_id),
    ]
    return {session_id for session_id, person in askers if person.id == ctx.person.id}


def _turn_announces_stop(ctx: MessageContext, session_id: str) -> bool:
    """Whether the session has a turn that will say itself that it was stopped. A quiet turn does not."""
    turn = turns.active(ctx.conn, session_id)
    return turn is not None and not turn.quiet
