"""Checks for `threadhand doctor`: whether each folder of documents can be indexed."""

from pathlib import Path

from bot.config.base import Config
from bot.features.knowledge.documents import printable_path
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from bot.runtime.findings import Check, ok, warning

MAX_SKIPPED_LISTED = 50


async def check_documents(config: Config, name: str, scratch: Path) -> Check:
    root, cache = (
        config.resolve_path(config.settings.knowledge[name].path),
        config.data_dir / "cache" / "knowledge" / name,
    )
    if not root.is_dir():
        return  # The check of the config says so.
    library = KnowledgeBase(name, KnowledgeSource(root, cache if cache.is_dir() else scratch / "cache"))
    await library.refresh()
    if pieces := len(library.index):
        yield ok(f"{root} is read; sections: {pieces:,}")
    else:
        yield warning(f"{root} holds no document that can be read", f"Mend knowledge.{name}.path.")
    for path, cause in sorted(library.skipped.items())[:MAX_SKIPPED_LISTED]:
        yield warning(f"{printable_path(path)} is skipped: {cause}")
    if (more := len(library.skipped) - MAX_SKIPPED_LISTED) > 0:
        yield warning(f"{more:,} more are skipped, which the bot's log names at its start")
