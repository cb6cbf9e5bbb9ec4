"""Builds the link at which people can read the source of a search result."""

import os
import re
from urllib.parse import quote

from bot.features.knowledge.documents import document_kind, printable_path
from bot.features.knowledge.settings import KnowledgeSettings


def source_link(settings: KnowledgeSettings, path: str, anchor: str) -> str:
    """Return the URL of a document's section under `base_url`, or only its path if that is not set."""
    if not settings.base_url:
        return printable_path(f"{path}#{anchor}" if anchor else path)
    suffix = settings.markdown_suffix
    if suffix is not None and document_kind(path) == "markdown":
        path = path.rpartition(".")[0] + suffix
        if suffix == "/":
            path = re.sub(r"(^|/)(index|README)/$", r"\1", path)
    base = str(settings.base_url)
    if not base.endswith(("/", "=")):  # A base that ends in "=" takes the path as a query parameter.
        base += "/"
    fragment = f"#{quote(anchor, safe='=:/')}" if anchor else ""
    return base + quote(os.fsencode(path)) + fragment
