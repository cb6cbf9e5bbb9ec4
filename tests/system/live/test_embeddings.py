"""The search of real manuals with real embedding models. Pass `-s` to see the scores."""

import asyncio

import pytest

from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.upstream import Upstream
from bot.features.knowledge.embedder import Embedder
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from tests.support.real.manuals import HELD_OUT, TUNED_ON, Manual
from tests.support.waiting import until

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module", params=["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
async def embedder(request, tmp_path_factory):
    from tests.system.live.embedding_models import served  # Its libraries are installed only by `make test-live`.

    async with served(request.param, tmp_path_factory.mktemp("model")) as url:
        yield Embedder(upstream := Upstream("llama", UpstreamSettings(base_url=url)), request.param)
        await upstream.close()


@pytest.mark.parametrize("package", [TUNED_ON, HELD_OUT])
async def test_embeddings_find_more_than_a_questions_words_do(embedder, package, tmp_path):
    folder = (manual := Manual(package)).copy_to(tmp_path / "docs")
    plain, joined = (
        KnowledgeBase(package, KnowledgeSource(folder, tmp_path / "cache", each)) for each in (None, embedder)
    )
    await plain.refresh()
    running = asyncio.create_task(joined.run())
    try:
        await until(lambda: len(joined.vectors) == len(plain.index), 1500)
        bare, helped = [await manual.score(joined, with_keywords=each) for each in (False, True)]
    finally:
        running.cancel()
        await asyncio.wait([running])
    print(f"\n{package}, {embedder.model}\n  the question alone: {bare}\n  with keywords: {helped}")
    assert bare.right > (await manual.score(plain, with_keywords=False)).right
    assert helped.right >= 24 and helped.turned_away >= 12
