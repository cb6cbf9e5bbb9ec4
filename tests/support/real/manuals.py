"""Real manuals from Debian's packages, with questions about them, and how well a library answers those."""

import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from bot.features.knowledge.settings import KnowledgeSettings

TUNED_ON, HELD_OUT = "debian-reference-en", "developers-reference"


@dataclass(frozen=True)
class Score:
    right: int
    """Questions whose section is among the hits."""
    unmatched: int
    """Questions that wrongly got no hits."""
    turned_away: int
    """Off-topic questions that rightly got none."""


class Manual:
    def __init__(self, package):
        self.package = package
        written = tomllib.loads((Path(__file__).with_name("questions") / f"{package}.toml").read_text())
        self.answered, self.off_topic = written["answered"], written["off_topic"]
        self.pages = sorted(page for glob in written["pages"] for page in Path(written["folder"]).glob(glob))
        if not self.pages:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {package}: apt-get install {package}")

    def copy_to(self, folder):
        folder.mkdir(parents=True)
        for page in self.pages:
            shutil.copy(page, folder)
        return folder

    async def score(self, library, *, with_keywords):
        async def anchors(question, keywords):
            found = await library.search(question, keywords * with_keywords, KnowledgeSettings(path=".").min_similarity)
            assert len(found.hits) <= 5 and not found.partial
            return {hit.chunk.anchor for hit in found.hits}

        there = {entry.chunk.anchor for entry in library.index.entries()}
        assert not {anchor for *_, right in self.answered for anchor in right} - there
        given = [(await anchors(*asked), set(right)) for *asked, right in self.answered]
        return Score(
            sum(bool(found & right) for found, right in given),
            sum(not found for found, _ in given),
            sum([not await anchors(*asked) for asked in self.off_topic]),
        )
