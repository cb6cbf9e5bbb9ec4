"""Deletes the worktrees of an erased person, and the idle worktrees whose files all exist somewhere else."""

import asyncio
from collections.abc import Collection
from pathlib import Path

import structlog

from agent.tools.base import ToolError
from bot.data.hooks import FileRemoval
from bot.features.coding.worktree import Worktree, list_worktrees
from storage.engine.database import Database
from storage.lifecycle import retention
from storage.queries import sessions

log = structlog.get_logger()

_KEPT_MARKER = "kept"
"""A file whose time says when a worktree was last found to have unpushed work."""


def worktrees_to_erase(folder: Path, names: Collection[str]) -> dict[str, list[FileRemoval]]:
    """Return the removals of these worktrees. An erasure, unlike retention, does not spare unpushed work."""
    removals: list[FileRemoval] = [worktree.remove for worktree in list_worktrees(folder) if worktree.name in names]
    return {"worktrees, pushed or not": removals} if removals else {}


async def prune_worktrees(folder: Path, db: Database, before: float) -> int:
    """Delete the worktrees that were last used before `before`, and return how many.

    While a session still refers to a worktree, only its checkout is deleted. That is made again when it is needed.
    """
    idle = [worktree for worktree in await asyncio.to_thread(list_worktrees, folder) if worktree.used_at < before]
    if not idle:
        return 0
    referenced = await db.read(retention.worktree_names)
    busy = {session.worktree_name for session in await db.read(sessions.unfinished)}
    removed = 0
    for worktree in idle:
        is_referenced = worktree.name in referenced
        if worktree.name in busy or _was_handled(worktree, is_referenced=is_referenced):
            continue
        try:
            removed += await _remove_if_safe(worktree, before, keep_record=is_referenced)
        except ToolError as error:
            log.warning("can't remove an idle worktree", folder=str(worktree.root), cause=str(error))
    return removed


def _was_handled(worktree: Worktree, *, is_referenced: bool) -> bool:
    """Whether an earlier run has done all that can be done, so that the worktree need not be read again every hour."""
    if not worktree.root.exists():
        return is_referenced
    marker = worktree.git.directory / _KEPT_MARKER
    return marker.exists() and marker.stat().st_mtime > worktree.used_at


async def _remove_if_safe(worktree: Worktree, before: float, *, keep_record: bool) -> bool:
    async with worktree.lock():
        if worktree.exists and worktree.used_at >= before:  # It was used while we waited for the lock.
            return False
        if await worktree.has_unpushed_work():
            log.info("kept an idle worktree, which has files that are not pushed", folder=str(worktree.root))
            (worktree.git.directory / _KEPT_MARKER).touch()
            return False
        await asyncio.to_thread(worktree.remove_checkout if keep_record else worktree.remove)
        return True
