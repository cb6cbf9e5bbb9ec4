"""Files both ways, on Slack."""

import asyncio
from itertools import repeat

import pytest
from aiohttp import web
from yarl import URL

from channels.slack.files import may_receive_token
from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.bot import model_config
from tests.support.sample_files import image, pdf
from tests.support.waiting import until


async def test_text_and_pdf_are_read_an_image_is_shown_and_the_rest_is_named(start, slack, model, database_url):
    app = await start(database=database_url)
    files = [
        slack.file("prices.csv", "a;b\r\n3 €;é\r\n".encode("cp1252"), "text/csv", stub=True),
        slack.file("report.pdf", pdf("Sales are up"), "application/octet-stream"),
        slack.file("chart.png", image(), "image/png"),
        slack.file("page.html", b"<h1>Mine</h1>", "text/html"),
        slack.file("../../dump.zip", b"PK\x03\x04\0\0\1\2", "application/zip"),
    ]
    await slack.mention("look", files=files, subtype="file_share")
    await app.idle()
    [heard] = model.heard
    assert all(each in heard.last for each in ("\na;b\n3 €;é\n", "Sales are up", "<h1>Mine</h1>", '"dump.zip" (id '))
    assert "application/zip, 8 bytes) is stored" in heard.last
    assert [picture[:4] for picture in heard.pictures] == [b"\x89PNG"]
    assert all(len(path.name) == 64 for path in app.blobs.folder.iterdir())


@pytest.mark.parametrize("known", [True, False])
async def test_a_model_that_can_not_see_is_told_of_the_image(start, slack, model, known):
    refusal = web.json_response({"error": {"message": "image input is not supported"}}, status=500)
    model.script = lambda heard: refusal if heard.pictures else Say("Fine.")
    config = model_config(model)
    config["upstreams"]["main"]["vision"] = not known
    app = await start(**config)
    thread = await slack.mention("look", files=[slack.file("a.png", image(), "image/png")])
    await app.idle()
    await slack.say("again", thread=thread)
    await app.idle()
    assert slack.finals() == ["Fine."] * 2 and "which you can't see here" in model.heard[-1].said
    assert [bool(heard.pictures) for heard in model.heard] == [True] * (not known) + [False] * 2


async def test_a_long_file_can_be_read_to_its_end_but_only_in_its_own_session(start, slack, model):
    model.answers(Say(Use("read_attachment", name="log.txt", offset=40_000)), Say("Read."))
    app = await start()
    await slack.mention("look", files=[slack.file("log.txt", b"x" * 40_000 + b"the end")])
    await app.idle()
    assert "40,007 characters" in model.heard[0].last and "the end" not in model.heard[0].last
    assert model.heard[-1].last.startswith("the end\n")

    model.answers(Say(Use("read_attachment", name="log.txt"), Use("send_file", name="../threadhand.db")), Say("No."))
    await slack.mention("look", user="UBEN")
    await app.idle()
    assert [result[:14] for result in model.heard[-1].results] == ["Error: No file"] * 2 and not slack.shared()


@pytest.mark.parametrize("mimetype", ["text/plain", "text/html"])
async def test_a_sign_in_page_is_an_access_error_and_never_reaches_the_model(start, slack, model, mimetype):
    slack.files_need_sign_in = True
    app = await start()
    await slack.mention("look", files=[slack.file("notes.txt", b"the notes", mimetype)])
    await app.idle()
    assert "I could not read notes.txt: Slack refused me access" in slack.finals()[0]
    assert "Sign in" not in model.heard[-1].said and "was not read" in model.heard[-1].said
    assert not list(app.blobs.folder.iterdir())


async def test_a_file_over_the_limit_is_refused_while_it_downloads(start, slack, model):
    app = await start()
    lying, honest = slack.file("a.log", repeat(b"x" * 10**6, 1000)), slack.file("b.log", b"", size=50_000_001)
    await slack.mention("look", files=[lying, honest])
    await app.idle()
    assert slack.finals()[0].count("it is over the limit of 50 MB") == 2 and slack.calls.count("files.info") == 1
    assert 50 * 10**6 <= slack.bytes_served < 100 * 10**6 and not list(app.blobs.folder.iterdir())


@pytest.mark.parametrize("field", ["url_private_download", "moved_to"])
async def test_no_request_goes_to_a_host_that_is_not_slacks(start, slack, field):
    asked = []

    async def elsewhere(request):
        asked.append(request)
        return web.Response(text="bait")

    app = await start()
    async with serving([web.get("/", elsewhere)]) as url:
        await slack.mention("look", files=[slack.file("a.txt", b"bait", **{field: url})])
        await app.idle()
    assert not asked and "not one of Slack's" in slack.finals()[0]


def test_the_token_is_for_slacks_own_hosts():
    others = ["http://files.slack.com", "https://files.slack.com:444", "https://notslack.com", "https://slack.com.test"]
    urls = ["https://files.slack.com/a", "https://files.slack.com@example.org", *others]
    assert [may_receive_token(URL(url), URL("https://slack.com/api/")) for url in urls] == [True] + [False] * 5


@pytest.mark.parametrize("place", ["D1", "C1"])
async def test_a_caption_sent_just_after_its_file_joins_the_same_turn(start, slack, model, place, monkeypatch):
    monkeypatch.setattr("bot.inbound.actions.requests.CAPTION_SECONDS", 600)
    app = await start()
    await slack.say("", channel=place, files=[slack.file("a.txt", b"the content")], subtype="file_share")
    await app.idle()
    await slack.mention("what is this?", channel=place)
    await app.idle()
    [heard] = model.heard
    assert "the content" in heard.said and heard.said.endswith("Ana: what is this?")


async def test_a_file_with_no_caption_is_answered_by_itself(start, slack, model, monkeypatch):
    monkeypatch.setattr("bot.inbound.actions.requests.CAPTION_SECONDS", 0.1)
    await start()
    await slack.say("", channel="D1", files=[slack.file("a.txt", b"the content")], subtype="file_share")
    assert "the content" in (await until(slack.finals))[0]


async def test_a_file_from_someone_without_access_is_not_downloaded(start, slack, model):
    app = await start()
    thread = await slack.mention("hi")
    await slack.say("mine", user="UGUEST", thread=thread, files=[slack.file("a.txt", b"the content")])
    await slack.mention("and?", thread=thread)
    await app.idle()
    assert "was not downloaded" in model.heard[-1].said and "files.info" not in slack.calls


async def test_send_file_posts_a_new_file_or_an_attached_one_once_although_a_response_is_lost(
    start, slack, model, monkeypatch
):
    async def lose(request):
        del slack.after["files.completeUploadExternal"]
        request.transport.abort()

    monkeypatch.setattr("channels.slack.files.SHARING_SECONDS", 0)
    slack.after["files.completeUploadExternal"] = lose
    model.answers(
        Say(Use("send_file", name="/etc/out.csv", text="é;1\n")), Say(Use("send_file", name="a.bin")), Say("Sent.")
    )
    app = await start()
    thread = await slack.mention("send", files=[slack.file("a.bin", b"\0\1\2")])
    await app.idle()
    assert slack.shared() == [("out.csv", "é;1\n".encode(), thread), ("a.bin", b"\0\1\2", thread)]


@pytest.mark.parametrize("status", [200, 413, 502])
async def test_a_file_that_slack_will_not_take_is_owned_up_to_and_blocks_nothing(
    start, slack, model, monkeypatch, status
):
    monkeypatch.setattr("bot.outbound.publisher.MAX_TRIES", 2)
    monkeypatch.setattr("channels.slack.files.SHARING_SECONDS", 0)
    slack.upload_status, slack.errors["files.completeUploadExternal"] = status, ["file_type_not_allowed"]
    model.answers(Say(Use("send_file", name="a.txt", text="x")), Say("Sent."))
    app = await start()
    await slack.mention("send")
    await app.idle()
    assert sorted(text[:25] for text in slack.finals()) == ["Sent.", "⚠️ I could not post a.txt"]


async def test_a_slow_download_is_acknowledged_at_once_and_can_be_stopped(start, slack, model):
    released = asyncio.Event()
    slack.after["files.info"] = lambda _: released.wait()
    app = await start()
    thread = await slack.mention("look", files=[slack.file("a.txt", b"x")])
    await until(lambda: slack.message(thread).reactions)
    await slack.say("!stop", thread=thread)
    await until(slack.finals)
    released.set()
    await app.idle()
    assert not model.heard


async def test_a_mention_with_only_a_file_takes_the_next_words_in_the_channel(start, slack, model, monkeypatch):
    for module in ("actions.requests", "captions"):
        monkeypatch.setattr(f"bot.inbound.{module}.CAPTION_SECONDS", 600)
    app = await start()
    thread = await slack.mention("", files=[slack.file("a.txt", b"the content")], subtype="file_share")
    await slack.mention("sum this up")
    await slack.mention("something else")
    await app.idle()
    [answer] = slack.finals(thread)
    assert "the content" in answer and answer.endswith("sum this up") and len(model.heard) == 2


async def test_the_end_of_a_large_upload_can_be_read_and_a_digest_says_where_it_stopped(start, use, slack, monkeypatch):
    monkeypatch.setattr("agent.builtin_tools.attachments.MAX_DIGESTED_CHARS", 1000)
    app, rows = await start(), "".join(f"{number},Zoë\r\n" for number in range(40_000))
    chars, file = len(rows) - 40_000, slack.file("big.csv", rows.encode("cp1252"), "text/csv")
    reads = (Use("read_attachment", name="big.csv", **how) for how in ({"offset": chars - 10}, {"question": "Who?"}))
    end, digest = await use(app, *reads, files=[file])
    assert end == f"39999,Zoë\n\n[The file has {chars:,} characters. That is the end.]"
    assert digest.endswith("Nothing after offset 1000 was read.]")
