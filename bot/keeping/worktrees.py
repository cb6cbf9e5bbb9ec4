"""Clears out the worktrees that are idle, and never one with a file that exists nowhere else."""

import asyncio
from pathlib import Path

import structlog

from agent.tools.contract import ToolError
from agent.worktrees.worktree import all_in
from storage import retention, sessions
from storage.database import Database

log = structlog.get_logger()


async def prune(folder: Path, db: Database, before: float) -> int:
    """While a session names it, only the checkout goes, and that is made again when it is needed."""
    idle, removed = [each for each in await asyncio.to_thread(all_in, folder) if each.used_at < before], 0
    if not idle:
        return 0
    named = await db.read(retention.worktrees)
    at_work = {each.worktree_name for each in await db.read(sessions.unfinished)}
    for each in idle:
        # So that one which is kept is not read again every hour.
        kept = each.git.directory / "kept"
        settled = kept.exists() and kept.stat().st_mtime > each.used_at if each.root.exists() else each.name in named
        if settled or each.name in at_work:
            continue
        try:
            async with each.held():
                if each.begun and each.used_at >= before:
                    continue
                if await each.has_unpushed_work():
                    log.info("kept an idle worktree, which has files that are not pushed", folder=str(each.root))
                    kept.touch()
                    continue
                await asyncio.to_thread(each.remove_checkout if each.name in named else each.remove)
                removed += 1
        except ToolError as error:
            log.warning("can't remove an idle worktree", folder=str(each.root), cause=str(error))
    return removed
