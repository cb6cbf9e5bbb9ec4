"""The doctor's check that a folder of documents can be indexed."""

from dataclasses import replace
from pathlib import Path

from bot.features.knowledge.documents import printable_path
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from bot.runtime.findings import Check, ok, warning

MAX_SKIPPED_LISTED = 50


async def check_documents(name: str, source: KnowledgeSource, scratch: Path) -> Check:
    """Index the folder once, and report how many sections it has and which files are skipped."""
    if not source.root.is_dir():
        return  # The check of the config reports this.
    if not source.cache.is_dir():
        source = replace(source, cache=scratch / "cache")  # The doctor creates no folder in the data folder.
    base = KnowledgeBase(name, source)
    await base.refresh()
    if chunks := len(base.index):
        yield ok(f"{source.root} is read; sections: {chunks:,}")
    else:
        yield warning(f"{source.root} holds no document that can be read", f"Mend knowledge.{name}.path.")
    for path, cause in sorted(base.skipped.items())[:MAX_SKIPPED_LISTED]:
        yield warning(f"{printable_path(path)} is skipped: {cause}")
    unlisted = len(base.skipped) - MAX_SKIPPED_LISTED
    if unlisted > 0:
        yield warning(f"{unlisted:,} more are skipped, which the bot's log names at its start")
