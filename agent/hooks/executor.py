"""Runs the hooks of a stage in order, each within its time limit."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import structlog

from agent.hooks.base import AfterModel, BeforeTool, Hook, HookEvent, HookTurnInfo, RevisableEvent, TurnEnd, Veto
from agent.sessions.writer import SessionWriter
from agent.util.durations import format_duration
from agent.util.formatting import one_line
from storage.engine.database import after_commit
from storage.records import Session, Turn

log = structlog.get_logger()


class HookVeto(NamedTuple):
    """The name of the hook that stopped a tool call, and its reason."""

    hook: str
    reason: str


@dataclass(frozen=True)
class _HookFailure:
    """Stands for the return value of a hook that crashed or timed out."""

    cause: str


@dataclass(frozen=True)
class HookExecutor:
    """Runs the configured hooks in the config's order. A hook that fails is logged, and never crashes the turn."""

    hooks: Sequence[Hook] = ()

    def for_stage(self, stage: type) -> list[Hook]:
        return [hook for hook in self.hooks if hook.stage is stage]

    async def notify(self, event: AfterModel | TurnEnd) -> None:
        """Run the hooks of a stage at which return values are ignored."""
        for hook in self.for_stage(type(event)):
            await _run_hook(hook, event)

    async def revise_text(self, event: RevisableEvent) -> str:
        """Return the event's text as the hooks leave it. Each hook gets the text that the one before it returned."""
        for hook in self.for_stage(type(event)):
            returned = await _run_hook(hook, event)
            if isinstance(returned, str):
                event = replace(event, text=returned)
        return event.text

    async def find_veto(self, event: BeforeTool) -> HookVeto | None:
        """Return the first veto of a call. Anything but None counts as a veto, so a broken hook lets nothing pass."""
        for hook in self.for_stage(BeforeTool):
            match await _run_hook(hook, event):
                case None:
                    continue
                case Veto(reason):
                    return HookVeto(hook.name, one_line(str(reason), 500))
                case _HookFailure(cause):
                    return HookVeto(hook.name, f"it {cause}")
                case _:
                    return HookVeto(hook.name, "it returned neither None nor a Veto")
        return None

    def on_turn_end(self, group: asyncio.TaskGroup, writer: SessionWriter, turn: Turn) -> None:
        """Start the `TurnEnd` hooks after the commit. The answer does not wait for them, and a crash may skip them."""
        event = TurnEnd(turn_origin(writer.session, turn), turn.state, turn.result)
        if self.for_stage(TurnEnd):
            after_commit(writer.conn, lambda: self._notify_in_background(group, event))

    def _notify_in_background(self, group: asyncio.TaskGroup, event: TurnEnd) -> None:
        coroutine = self.notify(event)
        try:
            group.create_task(coroutine)
        except RuntimeError:  # The bot is shutting down.
            coroutine.close()


def turn_origin(session: Session, turn: Turn) -> HookTurnInfo:
    return HookTurnInfo(session.id, turn.requester, session.places, session.project)


async def _run_hook(hook: Hook, event: HookEvent) -> object:
    """Return what the hook returns, or a `_HookFailure`."""
    detail = ""
    try:
        async with asyncio.timeout(hook.timeout):
            return await hook.run(event)
    except TimeoutError:
        failure = _HookFailure(f"timed out after {format_duration(hook.timeout)}")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        failure = _HookFailure(f"crashed with {type(error).__name__}")
        detail = str(error)
    log.warning(f"a hook {failure.cause}", hook=hook.name, stage=hook.stage.__name__, detail=detail)
    return failure
