"""How documents are cut into sections, cached, linked and found."""

import asyncio
import io
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter

from agent.files.converter_child import UnreadableFileError
from bot.features.knowledge import documents
from bot.features.knowledge.chunker import CHUNK_CHARS, DocumentChunk, deserialise_chunks, split_into_chunks
from bot.features.knowledge.disk_cache import DiskCache
from bot.features.knowledge.keyword_index import KeywordIndex
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from bot.features.knowledge.settings import KnowledgeSettings
from bot.features.knowledge.source_links import source_link
from tests.support.real.manuals import HELD_OUT, TUNED_ON, Manual
from tests.support.sample_files import pdf


async def read(kind, data):
    pieces = deserialise_chunks(await documents.parse_document(kind, data.encode() if isinstance(data, str) else data))
    return [(" > ".join(each.headings), each.anchor, each.text) for each in pieces]


@pytest.fixture
def indexed(tmp_path):
    async def indexed(**files):
        (folder := tmp_path / "docs").mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / f"{name}.md").write_text(text)
        await (base := KnowledgeBase("docs", KnowledgeSource(folder, tmp_path / "cache"))).refresh()
        return base

    return indexed


async def paths(base, question):
    return [hit.path for hit in (await base.search(question, "", 1)).hits]


@pytest.mark.parametrize("package", [TUNED_ON, HELD_OUT])
async def test_the_right_section_of_a_real_manual_is_in_the_top_five(package, indexed, tmp_path):
    (manual := Manual(package)).copy_to(tmp_path / "docs")
    score = await manual.score(await indexed(), with_keywords=True)
    assert (len(manual.answered), len(manual.off_topic)) == (30, 15)
    assert score.right >= 24 and score.turned_away >= 12


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
async def test_markdown_is_cut_at_its_headings(encoding, line_end):
    text = (
        '---\ntitle: "Ops: guide"\n---\nIntro\n\nCafé & `bar`\n===\n<!-- private -->\n```sh\n# no heading\n```\n'
        "## [Steps](x.md)\nOne\n## Steps\nTwo\n## Own {#mine}\nThree\n# Closed on Friday"
    )
    assert await read("markdown", text.replace("\n", line_end).encode(encoding)) == [
        ("Ops: guide", "", "Intro"),
        ("Ops: guide > Café & bar", "café--bar", "```sh\n# no heading\n```"),
        ("Ops: guide > Café & bar > Steps", "steps", "One"),
        ("Ops: guide > Café & bar > Steps", "steps-1", "Two"),
        ("Ops: guide > Café & bar > Own", "mine", "Three"),
        ("Ops: guide > Closed on Friday", "closed-on-friday", "Closed on Friday"),
    ]


async def test_a_page_keeps_its_anchors_and_loses_its_navigation():
    page = """<?xml version="1.0" encoding="UTF-8"?><title>Site</title><nav>Home</nav><div class="sidebar">Menu</div>
    <section id="top"><span id="old"></span><h1>Guide<a class="headerlink" href="#top">¶</a></h1>
    <div class="toc"><h2>Contents</h2></div><script>track()</script><p>Read
    <b>this</b>.<ul><li><p>One<li>Two</ul></section>
    <h2><a name="code"></a>Code</h2><pre>if x:\n    y</pre><p id="note">Note</p>
    <h2>Prices</h2><table><tr><td>Tea<td>2</table><footer>Imprint</footer>"""
    assert await read("html", page) == [
        ("Guide", "top", "Read this.\n\n- One\n\n- Two"),
        ("Guide > Code", "code", "if x:\n    y\n\nNote"),
        ("Guide > Prices", "", " | Tea | 2"),
    ]


async def test_a_page_is_read_in_the_encoding_that_it_declares_and_never_by_half():
    page = '<meta charset="shift_jis"><p>休暇の申請'
    assert await read("html", page.encode("shift_jis")) == await read("html", page) == [("", "", "休暇の申請")]
    assert await read("html", "<font>" * 300 + "deep") == [("", "", "deep")]
    with pytest.raises(UnreadableFileError, match="nested too deeply"):
        await read("html", "<div>" * 5000 + "deep")


async def test_text_is_cut_at_underlined_headings():
    text = "=====\nGuide\n=====\n\nIntro\n\nDoors\n-----\n\x1b[32mPush.\n# a comment\nls\n\n## Keys\n\nTurn."
    assert await read("plain", text) == [
        ("Guide", "", "Intro"),
        ("Guide > Doors", "", "Push.\n# a comment\nls"),
        ("Guide > Keys", "", "Turn."),
    ]


async def test_a_large_file_is_parsed_within_a_time(monkeypatch):
    assert len(await read("markdown", "# Heading\ntext\n" * 5000)) == 5000
    monkeypatch.setattr(documents, "PARSE_SECONDS", 0.2)
    with pytest.raises(UnreadableFileError, match="took over"):
        await read("markdown", "- item\n" * 700_000)


async def test_a_pdf_is_cut_by_its_outline_and_its_pages():
    writer = PdfWriter(clone_from=io.BytesIO(pdf("Cover", "By train", "Second class\\n1.1 Taxis\\nKeep receipts")))
    travel = writer.add_outline_item(title="Travel", page_number=1)
    writer.add_outline_item(title="Taxis", page_number=2, parent=travel)
    writer.write(out := io.BytesIO())
    assert await read("pdf", out.getvalue()) == [
        ("", "page=1", "Cover"),
        ("Travel", "page=2", "By train"),
        ("Travel", "page=3", "Second class"),
        ("Travel > Taxis", "page=3", "Keep receipts"),
    ]


async def test_the_words_of_a_typeset_pdf_stay_apart():
    book = Manual(TUNED_ON).pages[0].with_name("debian-reference.en.pdf")
    (writer := PdfWriter()).append(book, pages=(50, 60), import_outline=False)
    writer.write(out := io.BytesIO())
    words = re.findall("[A-Za-z]+", " ".join(text for *_, text in await read("pdf", out.getvalue())))
    assert len(words) > 2000 and sum(len(word) > 18 for word in words) < 10


@given(st.lists(st.tuples(st.sampled_from(["word ", "x", "\n", "End. ", "\n\n", "語"]), st.integers(1, 2000))))
def test_cutting_a_long_section_loses_nothing(runs):
    pieces = split_into_chunks([text := "".join(part * times for part, times in runs)])
    assert all(0 < len(each.text) <= CHUNK_CHARS for each in pieces)
    assert "".join("".join(each.text for each in pieces).split()) == "".join(text.split())


@given(st.text() | st.text('"*():^-+{} ANDORNEa'))
def test_a_query_is_never_syntax(query):
    (index := KeywordIndex()).put("a.md", [DocumentChunk((), "", "NEAR the door")])
    assert [entry.path for entry, _ in index.search([f'door" {query}'], 5)] == ["a.md"]


async def test_stems_and_unspaced_scripts_are_found(indexed):
    base = await indexed(
        en="Deploying services",
        zh="员工申请休假需要经理批准。",
        ja="経費の精算は月末までに行います。",
        ko="주차는 무료입니다",
    )
    assert await paths(base, "how is a service deployed?") == ["en.md"]
    assert await paths(base, "如何申请休假") == ["zh.md"]
    assert await paths(base, "経費を精算するにはどうすればいいですか") == ["ja.md"]
    assert await paths(base, "주차 무료") == ["ko.md"]
    assert await paths(base, "食堂需要预约座位吗") == await paths(base, "?!") == []


async def test_a_restart_reads_nothing_again_unless_the_cache_is_damaged(indexed, tmp_path, monkeypatch):
    async def counted(kind, data, read=documents.parse_document):
        converted.append(data)
        return await read(kind, data)

    converted = []
    await asyncio.gather(indexed(a="Alpha", b="Beta"), indexed())
    monkeypatch.setattr(documents, "parse_document", counted)
    assert await paths(await indexed(), "alpha") == ["a.md"] and not converted
    for kept in (tmp_path / "cache").iterdir():
        kept.write_bytes(kept.read_bytes().replace(b"Alpha", b"Gamma"))
    assert await paths(await indexed(), "alpha") == ["a.md"] and converted == [b"Alpha"]


async def test_a_cache_that_cannot_be_written_is_done_without(indexed, tmp_path):
    (tmp_path / "cache").touch()
    assert await paths(await indexed(a="Alpha"), "alpha") == ["a.md"]


def test_the_cache_drops_only_what_nobody_has_used_for_a_week(tmp_path):
    cache = DiskCache(tmp_path)
    for key in ("used", "stale", "theirs"):
        cache.put(key, b"x")
    for key in ("used", "stale"):
        os.utime(tmp_path / key, (0, 0))
    cache.sweep({"used"})
    cache.sweep(())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["theirs", "used"]


@pytest.mark.parametrize(
    ("limit", "cause"), [("folder_scanner.MAX_FILES", "1 files"), ("knowledge_base.MAX_CHUNKS", "1 pieces")]
)
async def test_what_is_over_a_folders_limit_is_named(indexed, monkeypatch, limit, cause):
    monkeypatch.setattr(f"bot.features.knowledge.{limit}", 1)
    base = await indexed(a="Alpha", b="Beta")
    assert cause in base.skipped["b.md"] and await paths(base, "alpha") == ["a.md"]


async def test_a_folder_that_is_swapped_for_a_link_is_not_read(indexed, tmp_path):
    base = await indexed(a="Alpha")
    (tmp_path / "docs").symlink_to((tmp_path / "docs").rename(tmp_path / "elsewhere"))
    await base.refresh()
    assert base.skipped == {".": "it has become a link"} and not await paths(base, "alpha")


@pytest.mark.parametrize(
    ("base", "suffix", "path", "expected"),
    [
        ("https://x.org/blob/main", None, "a b/c#.md", "https://x.org/blob/main/a%20b/c%23.md#%C3%A9"),
        ("https://x.org/", ".html", "v1.2/c.md", "https://x.org/v1.2/c.html#%C3%A9"),
        ("https://x.org/", "/", "a/index.md", "https://x.org/a/#%C3%A9"),
        ("https://x.org/?page=", "", "caf\udce9.pdf", "https://x.org/?page=caf%E9.pdf#%C3%A9"),
    ],
)
def test_a_link_follows_the_sites_way(base, suffix, path, expected):
    assert source_link(KnowledgeSettings(path=".", base_url=base, markdown_suffix=suffix), path, "é") == expected
