"""How well real manuals are searched by full text, and how fast 10,000 sections are. Run it with `make bench`."""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.upstream import Upstream
from bot.features.knowledge.embedder import Embedder
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from tests.support.fakes.embeddings import FakeEmbeddings
from tests.support.real.manuals import HELD_OUT, TUNED_ON, Manual
from tests.support.waiting import until

FILES, SECTIONS, DIMENSIONS, ROUNDS, BUDGET_MS = 500, 20, 1536, 5, 50


class Noise(FakeEmbeddings):
    """Quick to work out, since the time of a search does not depend on what the vectors mean."""

    def _vector(self, model, text):
        return list(random.Random(text).randbytes(DIMENSIONS))


async def main(folder):
    pieces, questions = [], []
    for manual in map(Manual, (TUNED_ON, HELD_OUT)):
        await (
            library := KnowledgeBase("", KnowledgeSource(manual.copy_to(folder / manual.package), folder / "cache"))
        ).refresh()
        print(f"{manual.package}: {len(library.index)} pieces")
        print("  the question alone:", await manual.score(library, with_keywords=False))
        print("  with keywords:     ", await manual.score(library, with_keywords=True))
        pieces += [entry.chunk for entry in library.index.entries() if entry.chunk.headings]
        questions += [each[:2] for each in (*manual.answered, *manual.off_topic)]

    (many := folder / "many").mkdir()
    chosen = random.Random(0)
    for file in range(FILES):
        some = enumerate(chosen.sample(pieces, SECTIONS))
        sections = (f"# {each.headings[-1]} {file}-{at}\n~~~~\n{each.text[:1480]}\n~~~~\n" for at, each in some)
        (many / f"{file}.md").write_text("".join(sections))
    print(f"{os.cpu_count()} cores")
    for start in ("first", "next"):
        began = time.perf_counter()
        await (library := KnowledgeBase("", KnowledgeSource(many, folder / "cache"))).refresh()
        print(
            f"{len(library.index):,} sections are indexed in {time.perf_counter() - began:.1f} s at the {start} start"
        )
    slowest = await timed("full text", library, questions)

    async with Noise().running() as fake:
        upstream = Upstream("fake", UpstreamSettings(**fake.upstream))
        library = KnowledgeBase("", KnowledgeSource(many, folder / "cache", Embedder(upstream, "noise")))
        running = asyncio.create_task(library.run())
        await until(lambda: library.indexed.is_set() and len(library.vectors) == len(library.index), 300)
        slowest = max(slowest, await timed(f"with {DIMENSIONS} dimensions, and the request", library, questions))
        running.cancel()
        await asyncio.wait([running])
        await upstream.close()
    return slowest >= BUDGET_MS


async def timed(label, library, questions):
    times = []
    for question, keywords in questions * ROUNDS:
        began = time.perf_counter()
        await library.search(question, keywords, 0.4)
        times.append((time.perf_counter() - began) * 1000)
    p95 = statistics.quantiles(times, n=20)[-1]
    print(f"{label}: median {statistics.median(times):.1f} ms, p95 {p95:.1f} ms, slowest {max(times):.1f} ms")
    return p95


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(Path(scratch).resolve())))
