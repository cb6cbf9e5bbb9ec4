"""Chores: model calls about a session that no answer should wait for.

A chore writes a title, suggests follow-up questions, or summarises a long history. Chores are queued in the database.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection
from structlog.contextvars import bound_contextvars

from agent.builtin_tools.tool_search import tools_to_list
from agent.context import history, sizes, window_fit
from agent.context.history import SessionHistory
from agent.context.summariser import HistorySummariser
from agent.context.utility_model import UtilityModelSettings
from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, Wakeup, WakeupTopic
from agent.dispatch.telemetry import ModelsUsed
from agent.llm.base import ModelError, UsageTracker
from agent.permissions.budgets import refusal_text
from agent.profiles.registry import Agent
from agent.sessions.writer import SessionWriter
from agent.turn.services import TurnServices
from agent.util import model_texts
from storage.engine.database import Database, StorageError
from storage.queries import chores, outbox, pauses, sessions, turns
from storage.records import Chore, ChoreKind, MessageRole, PostContent, PostKind, Session, Turn, TurnState
from storage.records.redaction import is_unrestricted

log = structlog.get_logger()

WAKEUP_KEY = "chores"
MAX_CONCURRENT = 8

_Effect = Callable[[SessionWriter], object]
"""Stores the result of a chore, in the transaction that removes the chore from the queue."""


def queue_chore(writer: SessionWriter, chore: Chore) -> None:
    chores.put(writer.conn, chore)
    writer.dispatcher.signal(writer.conn, WakeupTopic.DUE, WAKEUP_KEY)


def queue_chores_after_turn(settings: UtilityModelSettings, writer: SessionWriter, turn: Turn) -> None:
    """Queue a title and follow-up questions, as far as the config wants them, after an answer in a thread."""
    session = writer.session
    if turn.state is not TurnState.DONE or not turn.result or turn.quiet or session.aside_of or session.private_to:
        return
    if settings.makes_titles and not session.title:
        queue_chore(writer, Chore(session.id, ChoreKind.TITLE, turn.requester, turn.id))
    if settings.follow_ups:
        queue_chore(writer, Chore(session.id, ChoreKind.FOLLOW_UPS, turn.requester, turn.id))


@dataclass(frozen=True)
class ChoreWorker:
    """The background loop that writes titles, follow-up questions and summaries for the sessions of `accounts`."""

    db: Database
    dispatcher: Dispatcher
    current_services: Callable[[], TurnServices]
    accounts: Collection[str]

    async def run(self) -> None:
        running: set[tuple[str, ChoreKind]] = set()
        with self.dispatcher.listen(WAKEUP_KEY, WakeupTopic.DUE) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Copied before the read, whose result may still include a chore that ends meanwhile.
                    was_running = set(running)
                    for chore in await self._read_queue():
                        key = (chore.session_id, chore.kind)
                        if key not in was_running and len(running) < MAX_CONCURRENT:
                            running.add(key)
                            group.create_task(self._process(chore, running, wakeup))
                    await wakeup.wait(SWEEP_SECONDS)

    async def _read_queue(self) -> list[Chore]:
        def read(conn: Connection) -> list[Chore]:
            waiting = chores.waiting(conn, self.accounts, 2 * MAX_CONCURRENT)
            return [] if waiting and pauses.paused_by(conn) else waiting

        try:
            return await self.db.read(read)
        except StorageError as error:
            log.warning("can't look for chores", cause=str(error))
            return []

    async def _process(self, chore: Chore, running: set[tuple[str, ChoreKind]], wakeup: Wakeup) -> None:
        """Do a chore, and remove it from the queue even if it fails. Only a database error leaves it queued."""
        try:
            session = await self.db.read(sessions.get, chore.session_id)
            person_waits = chore.kind is ChoreKind.COMPACT
            payer = self.current_services().budgets.payer(chore.person, session, chore.turn_id)
            usage = UsageTracker(payer, background=not person_waits, yields=not person_waits)
            try:
                with bound_contextvars(session=session.id, turn=chore.turn_id):
                    effect = await self._call_model(chore, session, usage)
            except StorageError:
                raise
            except Exception as error:
                effect = _report_failure(chore, error)
            await self.db.write(self._finish, chore, usage, effect)
        except StorageError as error:
            log.warning("a chore waits for the database", cause=str(error))
            await asyncio.sleep(SWEEP_SECONDS)
        running.remove((chore.session_id, chore.kind))
        wakeup.notify()

    async def _call_model(self, chore: Chore, session: Session, usage: UsageTracker) -> _Effect | None:
        agent = await self._agent_within_budget(chore, session)
        agent_registry = self.current_services().agent_registry
        model = agent_registry.utility_model(agent, usage)
        summariser = HistorySummariser(self.db, model, self.current_services().hooks)
        past = await self.db.read(self._load_history, chore)
        match chore.kind:
            case ChoreKind.TITLE:
                title = await model.title(_visible_transcript(past, chore.turn_id))
                return _unless_deleted(past, lambda writer: sessions.change(writer.conn, session.id, title=title))
            case ChoreKind.FOLLOW_UPS:
                questions = await model.follow_ups(_visible_transcript(past, chore.turn_id))
                return _unless_deleted(past, lambda writer: _add_suggestions(writer, chore.turn_id, questions))
            case ChoreKind.TIDY:
                room = await self.db.read(self._room_for_history, agent, session, chore)
                if not window_fit.is_crowded(window_fit.measure(past, room), room):
                    return None
                fit = await window_fit.make_room(past, room, summariser.summarise)
                return lambda writer: sessions.change(writer.conn, session.id, trimmed_to=fit.history.trimmed_to)
            case ChoreKind.COMPACT:
                return await _compact(past, summariser, agent.window(session.bytes_per_token))

    async def _agent_within_budget(self, chore: Chore, session: Session) -> Agent:
        budgets = self.current_services().budgets
        exhausted = await self.db.read(budgets.exhausted_budget, chore.person, session.places, time.time())
        agent_registry = self.current_services().agent_registry
        agent = agent_registry.within_budget(agent_registry.agent_for(session), exhausted)
        if not agent:
            assert exhausted
            raise ModelError(refusal_text(exhausted, time.time()))
        return agent

    def _load_history(self, conn: Connection, chore: Chore) -> SessionHistory:
        """A summary is made from what its person may see. A title or a suggestion uses only what everyone may see."""
        visibility = self.current_services().agent_registry.visibility
        is_summary = chore.kind in (ChoreKind.TIDY, ChoreKind.COMPACT)
        may_see = visibility.for_people(conn, [chore.person]) if is_summary else is_unrestricted
        return history.load(conn, sessions.get(conn, chore.session_id), may_see, history.MAX_LOOKBACK_MESSAGES)

    def _room_for_history(self, conn: Connection, agent: Agent, session: Session, chore: Chore) -> int:
        """Estimate how many bytes the instructions and the tools will leave for the history in the next turn."""
        instructions = self.current_services().system_prompt.build(conn, agent, session, (chore.person,), time.time())
        catalog = agent.toolbox.apply_switches(agent.toolbox.catalog(), agent.choices.tools)
        tools = tools_to_list(list(catalog.tools.values()), (), agent.settings.max_listed_tools)
        window = agent.window(session.bytes_per_token)
        _, fixed_bytes = sizes.fit_tools(instructions, tools, window)
        return max(window.request_bytes - fixed_bytes, sizes.MIN_HISTORY_BYTES)

    def _finish(self, conn: Connection, chore: Chore, usage: UsageTracker, effect: _Effect | None) -> None:
        writer = SessionWriter(conn, self.dispatcher, sessions.lock(conn, chore.session_id), time.time())
        self.current_services().budgets.record_usage(conn, usage, writer.now)
        # `!compact` is not part of any turn.
        payer = replace(usage.payer, turn_id="") if chore.kind is ChoreKind.COMPACT else usage.payer
        self.dispatcher.report(conn, ModelsUsed(payer, usage.records))
        chores.remove(conn, chore)
        if effect:
            effect(writer)


async def _compact(past: SessionHistory, summariser: HistorySummariser, window: sizes.ContextWindow) -> _Effect:
    """Carry out `!compact`: summarise everything before the latest request."""
    request = history.last_request(past.entries)
    old = past.entries.index(request) if request else 0
    if not old:
        return _post_notice("There is nothing to summarise: I always keep the last exchange as it is.")
    compacted = await summariser.summarise(past, old, window_fit.summary_bytes(window.request_bytes))
    if compacted == past:
        raise ModelError("Nothing has changed; try again later.")
    before = window.to_tokens(window_fit.measure(past, window.request_bytes).size)
    after = window.to_tokens(window_fit.measure(compacted, window.request_bytes).size)
    count = len(past.entries) - len(compacted.entries)
    return _post_notice(
        f"I have summarised {count} messages. The history took about {before:,} tokens, and now takes {after:,}."
    )


def _report_failure(chore: Chore, error: Exception) -> _Effect | None:
    """Log a failed chore. The thread is told only if a person asked for the chore."""
    is_expected = isinstance(error, ModelError)
    log.warning(
        "a chore failed",
        kind=chore.kind,
        session=chore.session_id,
        turn=chore.turn_id,
        cause=str(error) if is_expected else None,
        exc_info=not is_expected,
    )
    if chore.kind is not ChoreKind.COMPACT:
        return None
    return _post_notice(f"⚠️ I could not summarise this session. {error if is_expected else ''}")


def _post_notice(text: str) -> _Effect:
    return lambda writer: writer.post(PostKind.NOTICE, PostContent(text.strip()))


def _unless_deleted(past: SessionHistory, effect: _Effect) -> _Effect:
    """Drop the effect if a message was deleted while the model was reading the history."""
    return lambda writer: writer.session.deletions == past.deletions and effect(writer)


def _visible_transcript(past: SessionHistory, turn_id: str) -> str:
    """Render what the thread has seen of a turn, which excludes its tool results."""
    messages = (entry.message for entry in past.entries if entry.message.turn_id == turn_id and entry.message.text)
    lines = [
        f"Assistant: {message.text}" if message.role is MessageRole.ASSISTANT else model_texts.render_message(message)
        for message in messages
    ]
    if not lines:
        raise ModelError("The turn is no longer in the history.")
    return "\n\n".join(lines)


def _add_suggestions(writer: SessionWriter, turn_id: str, questions: list[str]) -> None:
    """Add follow-up questions to the footer of a turn's answer, unless a later turn has begun."""
    turn = turns.last(writer.conn, writer.session.id)
    if not (questions and turn and turn.id == turn_id):
        return
    post = outbox.get(writer.conn, turn.reply)
    if post:
        footer = f"You could ask: {' · '.join(questions)}\n{post.content.footer}"
        writer.revise_post(post, replace(post.content, footer=footer))
