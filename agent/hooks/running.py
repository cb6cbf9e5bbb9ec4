"""Runs the hooks of a stage in order, each within its time."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import structlog

from agent.duration import spoken
from agent.hooks.contract import AfterModel, BeforeTool, Event, Hook, Revisable, TurnEnd, TurnOrigin, Veto
from agent.outlet import Outlet
from agent.wording import one_line
from storage.database import after_commit
from storage.records import Session, Turn

log = structlog.get_logger()


@dataclass(frozen=True)
class _Fault:
    cause: str


@dataclass(frozen=True)
class Hooks:
    hooks: Sequence[Hook] = ()

    def at(self, stage: type) -> list[Hook]:
        return [each for each in self.hooks if each.stage is stage]

    async def tell(self, event: AfterModel | TurnEnd) -> None:
        for hook in self.at(type(event)):
            await _run(hook, event)

    async def revised(self, event: Revisable) -> str:
        """Each hook gets the text that the one before it left."""
        for hook in self.at(type(event)):
            if isinstance(text := await _run(hook, event), str):
                event = replace(event, text=text)
        return event.text

    async def veto(self, event: BeforeTool) -> tuple[str, str] | None:
        """The hook's name and its reason. Anything but a plain None is a veto, so a broken guard lets nothing by."""
        for hook in self.at(BeforeTool):
            match await _run(hook, event):
                case None:
                    continue
                case Veto(reason):
                    return hook.name, one_line(str(reason), 500)
                case _Fault(cause):
                    return hook.name, f"it {cause}"
                case _:
                    return hook.name, "it returned neither None nor a Veto"
        return None

    def turn_ended(self, group: asyncio.TaskGroup, outlet: Outlet, turn: Turn) -> None:
        """The answer does not wait for these hooks, and a crash may keep them from running."""
        event = TurnEnd(origin_of(outlet.session, turn), turn.state, turn.result)
        if self.at(TurnEnd):
            after_commit(outlet.conn, lambda: _start(group, self, event))


def origin_of(session: Session, turn: Turn) -> TurnOrigin:
    return TurnOrigin(session.id, turn.requester, session.places, session.project)


def _start(group: asyncio.TaskGroup, hooks: Hooks, event: TurnEnd) -> None:
    telling = hooks.tell(event)
    try:
        group.create_task(telling)
    except RuntimeError:  # The bot is going down.
        telling.close()


async def _run(hook: Hook, event: Event) -> object:
    try:
        async with asyncio.timeout(hook.timeout):
            return await hook.run(event)
    except TimeoutError:
        fault, detail = _Fault(f"timed out after {spoken(hook.timeout)}"), ""
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        fault, detail = _Fault(f"crashed with {type(error).__name__}"), str(error)
    log.warning(f"a hook {fault.cause}", hook=hook.name, stage=hook.stage.__name__, detail=detail)
    return fault
