"""Folders of documents, as people in Slack meet them."""

import asyncio
import os
import re

import pytest
from aiohttp import web
from pydantic import ValidationError
from structlog.testing import capture_logs

from bot.config.base import StartError
from bot.features.knowledge import documents
from bot.features.knowledge.feature import KnowledgeFeature
from tests.support.fakes.embeddings import KEY, FakeEmbeddings
from tests.support.fakes.model import Use
from tests.support.real.bot import model_config
from tests.support.sample_files import pdf
from tests.support.waiting import until

TAG = Use("tag_handbook_experts")
LEAVE = "# Time off\n\n## Vacation\n\nVacation is 30 days.\n\n## Sick days\n\nTell your lead before noon.\n"


def search(question, keywords=""):
    return Use("search_handbook", question=question, keywords=keywords)


@pytest.fixture
def handbook(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.knowledge.knowledge_base.SCAN_SECONDS", 0.05)
    monkeypatch.setattr("bot.features.knowledge.vector_index.RETRY_SECONDS", 0.05)
    (folder := tmp_path / "handbook").mkdir()
    (folder / "leave.md").write_text(LEAVE)
    return folder


@pytest.fixture
def sections(handbook):
    return lambda **keys: {"knowledge": {"handbook": {"path": handbook} | keys}}


@pytest.fixture
def sources(use):
    async def sources(app, question):
        [result] = await use(app, search(question))
        return re.findall("(?m)^Source: (.*)", result)

    return sources


@pytest.fixture
async def embeddings():
    async with FakeEmbeddings().running() as fake:
        yield fake
    assert not fake.violations


@pytest.fixture
def embedded(sections, model, embeddings):
    upstreams = model_config(model)["upstreams"] | {"vectors": embeddings.upstream}
    return lambda name="small": sections(embedding_model=f"vectors/{name}") | {"upstreams": upstreams}


def knowledge_base(app):
    [feature] = [feature for feature in app.process.features if isinstance(feature, KnowledgeFeature)]
    return feature.knowledge_bases["handbook"]


async def all_embedded(app):
    await until(
        lambda: (
            knowledge_base(app).indexed.is_set() and len(knowledge_base(app).vectors) == len(knowledge_base(app).index)
        )
    )


def pings(slack):
    return [sorted({*found}) for post in slack.posts() if (found := re.findall(r"<@(\w+)>", str(post.fields)))]


async def test_a_hit_has_its_headings_its_text_and_its_link(start, use, sections, handbook, sources):
    (handbook / "IT & tools").mkdir()
    (handbook / "IT & tools/vpn (new).html").write_text('<h2 id="set-up">VPN</h2><p>Install WireGuard.</p>')
    (handbook / "travel.pdf").write_bytes(pdf("Trains", "Taxi receipts"))
    app = await start(**sections(base_url="https://wiki.example.org/hb", markdown_suffix=""))
    [result] = await use(app, search("How long is my holiday?", "vacation days"))
    assert result.startswith("Link the sources")
    assert "[1] Time off > Vacation\nSource: https://wiki.example.org/hb/leave#vacation\nVacation is 30 days." in result
    assert await sources(app, "wireguard") == [
        "https://wiki.example.org/hb/IT%20%26%20tools/vpn%20%28new%29.html#set-up"
    ]
    assert await sources(app, "taxi") == ["https://wiki.example.org/hb/travel.pdf#page=2"]


async def test_a_tight_result_keeps_whole_links(start, use, sections, handbook, model):
    (handbook / "long.md").write_text("".join(f"# Part {n}\n\n{'Badges open doors. ' * 70}\n\n" for n in range(9)))
    app = await start(**sections(), **model_config(model, max_result_chars=700))
    [result] = await use(app, search("badges"))
    assert len(result) <= 700 and "left out" not in result
    assert re.findall("Source: (.*)", result) == ["long.md#part-0", "long.md#part-1"]


async def test_a_folder_is_only_for_its_places_and_agents(start, use, sections, model, configured, sources):
    app = await start(**sections(places=["slack:C1"], experts=["slack:UBEN"]))
    assert await sources(app, "vacation") == ["leave.md#vacation"]
    results = await use(app, search("vacation"), TAG, channel="DUANA")
    assert "30 days" not in results[0] and "handbook" not in str(model.heard[-1].body["tools"])

    agents = model_config(model)["agents"] | {"hr": {}}
    await app.reload(configured(**sections(agents=["hr"]), agents=agents))
    assert await sources(app, "vacation") == []
    await app.reload(configured(**sections(agents=["hr"]), agents=agents, places={"slack:C1": {"agent": "hr"}}))
    assert await sources(app, "vacation") == ["leave.md#vacation"]


async def test_added_changed_renamed_and_deleted_files_are_noticed(start, sections, handbook, sources):
    async def finds(question, *expected):
        return await sources(app, question) == [*expected]

    app = await start(**sections())
    assert await finds("parking")
    (file := handbook / "office.txt").write_text("Parking is free.")
    await until(lambda: finds("parking", "office.txt"))
    before = file.stat()
    file.write_text("Bicycle is free.")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # As `rsync -t` may leave it.
    await until(lambda: finds("bicycle", "office.txt"))
    assert await finds("parking")
    file = file.rename(handbook / "site.txt")
    await until(lambda: finds("bicycle", "site.txt"))
    file.unlink()
    await until(lambda: finds("bicycle"))


async def test_with_no_good_match_the_experts_are_tagged_once_in_a_thread(start, slack, use, sections, database_url):
    slack.groups["hr"] = ["UBEN"]
    experts = sections(experts=["role:people", "matrix:@eve:example.org"])
    app = await start(**experts, roles={"people": ["slack:@hr"]}, database=database_url)
    missed, tagged = await use(app, search("On which days does the canteen serve fish?"), TAG)
    assert missed.startswith("No good match.") and "call tag_handbook_experts" in missed and "Source" not in missed
    assert "are tagged" in tagged and pings(slack) == [["UBEN"]] and not slack.prompt()

    thread = use.thread
    await slack.mention("!new", thread=thread)
    assert "already" in (await use(app, TAG, thread=thread))[0]
    assert "Nobody was tagged" in (await use(app, TAG, channel="DUANA"))[0]
    assert len(pings(slack)) == 1
    await use(app, TAG)
    assert len(pings(slack)) == 2


async def test_experts_on_another_platform_are_tagged_only_by_a_linked_identity(
    start, configured, slack, use, sections
):
    config = sections(experts=["matrix:@ben:example.org"])
    app = await start(**config)
    assert "none of the experts can be mentioned" in (await use(app, TAG))[0]
    await app.reload(configured(**config, people={"ben": ["matrix:@ben:example.org", "slack:UBEN"]}))
    await use(app, TAG)
    assert pings(slack) == [["UBEN"]]


async def test_files_that_cannot_be_read_are_skipped_and_named_once(start, sections, handbook, tmp_path, sources):
    (outside := tmp_path / "outside").mkdir()
    for file in (outside / "secret.md", handbook / ".draft.md"):
        file.write_text("Swordfish")
    (handbook / "linked.md").symlink_to(outside / "secret.md")
    (handbook / "linked").symlink_to(outside)
    os.mkfifo(handbook / "pipe.txt")
    (handbook / "broken.pdf").write_bytes(pdf("Swordfish")[:200])
    (handbook / "binary.md").write_bytes(bytes(range(256)) * 9)
    (handbook / "app.html").write_text("<script>render('Swordfish')</script>")
    (handbook / "huge.txt").write_text("Swordfish " * 500_001)
    with capture_logs() as logged:
        app = await start(**sections())
        await knowledge_base(app).indexed.wait()
        assert await sources(app, "swordfish") == []
        (handbook / "binary.md").write_text("Mended")
        await until(lambda: "binary.md" not in knowledge_base(app).skipped)
    assert await sources(app, "mended") == ["binary.md"]
    assert [(each["file"], each["cause"]) for each in logged if each["event"] == "a file is skipped"] == [
        ("app.html", "it has no text"),
        ("binary.md", "it is not text"),
        ("broken.pdf", "it is damaged, or too complex"),
        ("huge.txt", "it is over 5 MB"),
        ("linked", "it is a link"),
        ("linked.md", "it is a link"),
        ("pipe.txt", "pipe.txt is no ordinary file."),
    ]


async def test_a_search_during_the_first_indexing_says_that_it_is_partial(start, use, sections, handbook, monkeypatch):
    async def slowly(kind, data, read=documents.parse_document):
        if kind == "pdf":
            await released.wait()
        return await read(kind, data)

    released = asyncio.Event()
    monkeypatch.setattr(documents, "parse_document", slowly)
    monkeypatch.setattr("bot.features.knowledge.knowledge_base.INDEXING_WAIT_SECONDS", 0.01)
    (handbook / "a.pdf").write_bytes(pdf("Taxi receipts"))
    app = await start(**sections(experts=["slack:UBEN"]))
    await until(lambda: len(knowledge_base(app).index))
    found, missed = await use(app, search("vacation"), search("taxi"))
    assert "still being indexed" in found and "30 days" in found
    assert "still being indexed" in missed and "tag_" not in missed
    released.set()
    await knowledge_base(app).indexed.wait()
    assert "still being indexed" not in (await use(app, search("taxi")))[0]


async def test_embeddings_find_other_words_and_only_what_is_new_is_embedded(
    start, configured, embedded, embeddings, handbook, sources
):
    def texts(name):
        return [text for model, text in embeddings.heard if model == name and "Time off" in text]

    app = await start(**embedded())
    await all_embedded(app)
    assert (await sources(app, "holiday"))[0] == "leave.md#vacation"
    assert await sources(app, "notebook") == []

    (handbook / "leave.md").write_text(LEAVE.replace("Vacation", "Laptop"))
    await until(lambda: sources(app, "notebook"))
    assert await sources(app, "holiday") == [] and len(texts("small")) == 3
    for name in ("large", "small"):
        await app.reload(configured(**embedded(name)))
        await all_embedded(app)
        assert (await sources(app, "notebook"))[0] == "leave.md#laptop"
    assert (len(texts("small")), len(texts("large"))) == (3, 2)


def answering(embedding):
    return lambda texts: web.json_response({"data": [{"embedding": embedding} for _ in texts]})


FAULTS = {
    "down": lambda _: web.Response(status=503),
    "key": lambda _: web.json_response({"error": {"message": f"Incorrect API key: {KEY}"}}, status=401),
    "page": lambda _: web.Response(text=f"<h1>Sign in, {KEY}</h1>", content_type="text/html"),
    "cut": lambda _: web.Response(text='{"data": [', content_type="application/json"),
    "none": lambda _: web.json_response({"data": []}),
    "zeros": answering([0] * 256),
    "nulls": answering([None] * 256),
    "text": answering(KEY),
}


@pytest.mark.parametrize("fault", [*FAULTS, "silent"])
async def test_an_outage_of_embeddings_leaves_full_text(start, embedded, embeddings, sources, fault, monkeypatch):
    async def fail(texts):
        return FAULTS[fault](texts) if fault in FAULTS else await asyncio.Future()

    app = await start(**embedded())
    await all_embedded(app)
    with capture_logs() as logged, monkeypatch.context() as patch:
        patch.setattr("bot.features.knowledge.vector_index.QUERY_SECONDS", 0.5)
        patch.setattr("bot.features.knowledge.vector_index.BATCH_SECONDS", 0.5)
        embeddings.fault = fail
        assert await sources(app, "vacation") == ["leave.md#vacation"]
        assert await sources(app, "holiday") == []
    assert sum("by words alone" in each["event"] for each in logged) == 1 and KEY not in str(logged)
    embeddings.fault = None
    await until(lambda: sources(app, "holiday"))


async def test_a_short_window_and_a_swapped_model_are_coped_with(start, embedded, embeddings, handbook, sources):
    embeddings.longest = 300
    (handbook / "it.md").write_text("Laptop. " * 150)
    app = await start(**embedded())
    await all_embedded(app)
    assert (await sources(app, "notebook"))[0] == "it.md"
    embeddings.size = 384
    assert await sources(app, "notebook") == []
    await until(lambda: sources(app, "notebook"))


async def test_settings_that_cannot_work_are_refused(configured, sections, embedded, monkeypatch):
    for keys, words in [({"experts": ["slack:*"]}, "can't be tagged"), ({"base_url": "https://a:b@c.org"}, "password")]:
        with pytest.raises(ValidationError, match=words):
            configured(**sections(**keys))
    monkeypatch.setattr("bot.config.extras.find_spec", lambda _: None)
    by_words_only = configured(**sections())
    KnowledgeFeature().validate(by_words_only.settings, by_words_only)
    with_embeddings = configured(**embedded())
    with pytest.raises(StartError, match=r"pip install '\.\[embeddings\]'"):
        KnowledgeFeature().validate(with_embeddings.settings, with_embeddings)
