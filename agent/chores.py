"""Has a model do what no answer should wait for: a title, follow-ups, and making room in a long history."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection
from structlog.contextvars import bound_contextvars

from agent import budgets, wording
from agent.budgets import Budgets
from agent.context import fitting, history, sizes
from agent.context.history import History
from agent.context.summaries import Summaries
from agent.dispatch.contract import SWEEP_SECONDS, Bell, Dispatcher, Topic
from agent.dispatch.facts import ModelsUsed
from agent.models.contract import ModelError, Tab
from agent.outlet import Outlet
from agent.profile import Agent, Roster
from agent.tasks import Tasks, TaskSettings
from agent.tools.finding import listed
from storage import chores, outbox, pauses, sessions, turns
from storage.database import Database, StorageError
from storage.records import Chore, ChoreKind, Content, PostKind, Role, Session, Turn, TurnState
from storage.screening import unrestricted_only

log = structlog.get_logger()

CHORES = "chores"
AT_ONCE = 8

Effect = Callable[[Outlet], object]


def add(outlet: Outlet, chore: Chore) -> None:
    chores.put(outlet.conn, chore)
    outlet.dispatcher.signal(outlet.conn, Topic.DUE, CHORES)


def after_turn(settings: TaskSettings, outlet: Outlet, turn: Turn) -> None:
    session = outlet.session
    if turn.state is TurnState.DONE and turn.result and not (turn.quiet or session.aside_of or session.private_to):
        wanted = {
            ChoreKind.TITLE: settings.makes_titles and not session.title,
            ChoreKind.FOLLOW_UPS: settings.follow_ups,
        }
        for kind in filter(wanted.get, wanted):
            add(outlet, Chore(session.id, kind, turn.requester, turn.id))


@dataclass(frozen=True)
class Chores:
    db: Database
    dispatcher: Dispatcher
    roster: Callable[[], Roster]
    budgets: Callable[[], Budgets]
    accounts: Collection[str]

    async def run(self) -> None:
        in_hand: set[tuple[str, ChoreKind]] = set()
        with self.dispatcher.listen(CHORES, Topic.DUE) as bell:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Taken before the read, which may still show a chore that ends meanwhile.
                    busy = set(in_hand)
                    for chore in await self._waiting():
                        if (key := (chore.session_id, chore.kind)) not in busy and len(in_hand) < AT_ONCE:
                            in_hand.add(key)
                            group.create_task(self._see_to(chore, in_hand, bell))
                    await bell.wait(SWEEP_SECONDS)

    async def _waiting(self) -> list[Chore]:
        def waiting(conn: Connection) -> list[Chore]:
            found = chores.waiting(conn, self.accounts, 2 * AT_ONCE)
            return [] if found and pauses.paused_by(conn) else found

        try:
            return await self.db.read(waiting)
        except StorageError as error:
            log.warning("can't look for chores", cause=str(error))
            return []

    async def _see_to(self, chore: Chore, in_hand: set[tuple[str, ChoreKind]], bell: Bell) -> None:
        try:
            session = await self.db.read(sessions.get, chore.session_id)
            asked = chore.kind is ChoreKind.COMPACT
            tab = Tab(
                self.budgets().payer(chore.person, session, chore.turn_id), background=not asked, yields=not asked
            )
            try:
                with bound_contextvars(session=session.id, turn=chore.turn_id):
                    effect = await self._do(chore, session, tab)
            except StorageError:
                raise
            except Exception as error:
                known = isinstance(error, ModelError)
                where = {"kind": chore.kind, "session": session.id, "turn": chore.turn_id}
                log.warning("a chore failed", **where, cause=str(error) if known else None, exc_info=not known)
                effect = _say(f"⚠️ I could not summarise this session. {error if known else ''}") if asked else None
            await self.db.write(self._finish, chore, tab, effect)
        except StorageError as error:
            log.warning("a chore waits for the database", cause=str(error))
            await asyncio.sleep(SWEEP_SECONDS)
        in_hand.remove((chore.session_id, chore.kind))
        bell.ring()

    async def _do(self, chore: Chore, session: Session, tab: Tab) -> Effect | None:
        over = await self.db.read(self.budgets().used_up, chore.person, session.places, time.time())
        if not (agent := self.roster().despite(self.roster().of(session), over)):
            assert over
            raise ModelError(budgets.refusal(over, time.time()))
        tasks, past = self.roster().tasks(agent, tab), await self.db.read(self._history, chore)
        match chore.kind:
            case ChoreKind.TITLE:
                title = await tasks.title(_talk(past, chore.turn_id))
                return _unless_deleted(past, lambda outlet: sessions.change(outlet.conn, session.id, title=title))
            case ChoreKind.FOLLOW_UPS:
                questions = await tasks.follow_ups(_talk(past, chore.turn_id))
                return _unless_deleted(past, lambda outlet: _suggest(outlet, chore.turn_id, questions))
            case ChoreKind.TIDY:
                room = await self.db.read(self._room, agent, session, chore)
                if not fitting.is_crowded(fitting.as_it_is(past, room), room):
                    return None
                fit = await fitting.with_room_made(past, room, self._summaries(tasks).summarise)
                return lambda outlet: sessions.change(outlet.conn, session.id, trimmed_to=fit.history.trimmed_to)
            case ChoreKind.COMPACT:
                return await self._compact(past, tasks, agent.window(session.bytes_per_token))

    def _history(self, conn: Connection, chore: Chore) -> History:
        """A summary is made of what its person may see. A title or a suggestion is shown to the whole thread."""
        summarises = chore.kind in (ChoreKind.TIDY, ChoreKind.COMPACT)
        may_see = self.roster().visibility.for_people(conn, [chore.person]) if summarises else unrestricted_only
        return history.load(conn, sessions.get(conn, chore.session_id), may_see, history.FURTHEST_BACK)

    def _summaries(self, tasks: Tasks) -> Summaries:
        return Summaries(self.db, tasks, self.roster().hooks)

    def _room(self, conn: Connection, agent: Agent, session: Session, chore: Chore) -> int:
        instructions = self.roster().instructions(conn, agent, session, (chore.person,), time.time())
        on = agent.toolbox.switched(agent.toolbox.catalog(), agent.choices.tools).tools.values()
        tools = listed(list(on), (), agent.settings.max_listed_tools)
        window = agent.window(session.bytes_per_token)
        return max(window.room - sizes.of_preamble(instructions, tools, window)[1], sizes.LEAST_ROOM)

    async def _compact(self, past: History, tasks: Tasks, window: sizes.Window) -> Effect:
        request = history.request_in(past.entries)
        if not (old := past.entries.index(request) if request else 0):
            return _say("There is nothing to summarise: I always keep the last exchange as it is.")
        after = await self._summaries(tasks).summarise(past, old, fitting.summary_bytes(window.room))
        if after == past:
            raise ModelError("Nothing has changed; try again later.")
        was, now = (window.count(fitting.as_it_is(each, window.room).size) for each in (past, after))
        count = len(past.entries) - len(after.entries)
        return _say(
            f"I have summarised {count} messages. The history took about {was:,} tokens, and now takes {now:,}."
        )

    def _finish(self, conn: Connection, chore: Chore, tab: Tab, effect: Effect | None) -> None:
        outlet = Outlet(conn, self.dispatcher, sessions.lock(conn, chore.session_id), time.time())
        self.budgets().settle(conn, tab, outlet.now)
        # `!compact` is part of no turn.
        payer = replace(tab.payer, turn_id="") if chore.kind is ChoreKind.COMPACT else tab.payer
        self.dispatcher.report(conn, ModelsUsed(payer, tab.used))
        chores.remove(conn, chore)
        if effect:
            effect(outlet)


def _say(text: str) -> Effect:
    return lambda outlet: outlet.post(PostKind.NOTICE, Content(text.strip()))


def _unless_deleted(past: History, effect: Effect) -> Effect:
    """A message may have been deleted while the model was reading it."""
    return lambda outlet: outlet.session.deletions == past.deletions and effect(outlet)


def _talk(past: History, turn_id: str) -> str:
    """What the thread has seen of a turn, and so none of its results."""
    said = (each.message for each in past.entries if each.message.turn_id == turn_id and each.message.text)
    lines = [f"Assistant: {each.text}" if each.role is Role.ASSISTANT else wording.as_heard(each) for each in said]
    if not lines:
        raise ModelError("The turn is no longer in the history.")
    return "\n\n".join(lines)


def _suggest(outlet: Outlet, turn_id: str, questions: list[str]) -> None:
    """Under the answer, unless the conversation has moved on."""
    turn = turns.last(outlet.conn, outlet.session.id)
    if questions and turn and turn.id == turn_id and (post := outbox.get(outlet.conn, turn.reply)):
        footer = f"You could ask: {' · '.join(questions)}\n{post.content.footer}"
        outlet.revise_on(post, replace(post.content, footer=footer))
