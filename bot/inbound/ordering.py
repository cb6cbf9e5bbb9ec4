"""The order in which events are handled.

Ordinary events are handled one after another within a thread, and in parallel across threads. Stops, deletions and
decisions on prompts are urgent: they start at once, and later events wait for them. `ThreadSequencer` does this.

There is one exception. An approval or an answer must not overtake an event that would have closed its prompt.
`check_decision_order` enforces that inside the decision's transaction, because only the database knows which thread
a prompt belongs to.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from agent.permissions.approvals.decisions import DecisionChoice
from bot.inbound.parsing import ParsedEvent, parse_event
from bot.inbound.stored_inbox import decode_event
from bot.runtime.command_registry import CommandRegistry, EventIntent
from bot.runtime.message_context import MessageContext, is_top_level
from storage.queries import inbox, sessions
from storage.records import UserPrompt

_QueueKey = tuple[str, str, str]


class EventNotReadyError(Exception):
    """The event must wait a moment, for an earlier event or for a stopped turn to end.

    The transaction is rolled back, and the inbox worker tries the event again.
    """


class ThreadSequencer:
    """Runs a task for each event, and makes the task wait for the events that must be handled first."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._in_progress: set[int] = set()
        self._queues: dict[_QueueKey, list[asyncio.Task[None]]] = {}

    def in_progress(self) -> frozenset[int]:
        """Return the inbox ids of the events whose tasks have not ended."""
        return frozenset(self._in_progress)

    def start(self, parsed: ParsedEvent, handle: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Call `handle` when it is the event's turn. Events must be started in the order of their arrival."""
        key, predecessors = self._queue_for(parsed)

        async def wait_and_handle() -> None:
            if predecessors:
                await asyncio.wait(predecessors)
            await handle()

        def forget(task: asyncio.Task[None]) -> None:
            self._in_progress.remove(parsed.inbox_id)
            self._queues[key].remove(task)
            if not self._queues[key]:
                del self._queues[key]

        task = self._group.create_task(wait_and_handle())
        task.add_done_callback(forget)
        self._in_progress.add(parsed.inbox_id)
        self._queues.setdefault(key, []).append(task)

    def _queue_for(self, parsed: ParsedEvent) -> tuple[_QueueKey, list[asyncio.Task[None]]]:
        """Return the queue that the event joins, and the tasks that it must wait for."""
        event = parsed.event
        ordinary = ("ordinary", event.place, event.thread)
        urgent_in_thread = ("urgent", event.place, event.thread)
        # A `!stop` outside any thread concerns all of its sender's threads in that place.
        urgent_by_sender = ("urgent by", event.place, event.sender)
        if parsed.intent.is_urgent:
            return (urgent_by_sender if is_top_level(event) else urgent_in_thread), []
        previous = self._queues.get(ordinary, [])[-1:]
        return ordinary, [*previous, *self._queues.get(urgent_in_thread, ()), *self._queues.get(urgent_by_sender, ())]


def earlier_unhandled_events(ctx: MessageContext, place: str, commands: CommandRegistry) -> list[ParsedEvent]:
    """Return the events of a place that arrived before this event and have not been handled yet."""
    rows = inbox.unhandled_before(ctx.conn, ctx.channel.account, place, ctx.inbox_id)
    return [parse_event(row.id, event, commands) for row in rows if (event := decode_event(row))]


def check_decision_order(
    ctx: MessageContext, prompt: UserPrompt, choice: DecisionChoice, commands: CommandRegistry
) -> None:
    """Raise `EventNotReadyError` if an earlier, unhandled event could close the prompt. A denial never waits.

    Such an event is a stop, a denial, or a new message from the person whose request led to the prompt.
    """
    if choice is DecisionChoice.DENY:
        return
    thread = sessions.get(ctx.conn, prompt.session_id).thread
    for earlier in earlier_unhandled_events(ctx, thread.place, commands):
        if earlier.event.thread != thread.root:
            continue
        steers = earlier.event.sender == prompt.authors[0].id and earlier.intent in (
            EventIntent.TEXT,
            EventIntent.REQUEST,
        )
        if steers or earlier.intent in (EventIntent.STOP, EventIntent.DENY):
            raise EventNotReadyError
