"""What the model client makes of status codes, error bodies and retry headers. respx gives the server's answers."""

import json
import time
from email.utils import formatdate

import httpx
import openai
import pytest

from agent.llm.base import ContextOverflowError, HistoryEntry, ModelError
from agent.llm.fallback_model import FallbackModel
from agent.llm.provider_model import ProviderModel
from agent.llm.settings import UpstreamSettings
from agent.llm.streaming.frame_parser import MAX_FRAME_BYTES
from agent.llm.transcriber import Transcriber, TranscriptionError, VoiceSettings
from agent.llm.upstreams.openai_client import OpenAiClient
from agent.llm.upstreams.upstream import Upstream
from bot.features.knowledge.embedder import Embedder, EmbeddingError, EmbeddingRefusedError
from storage.records import Message, MessageRole
from tests.support.fakes.transcription import recording
from tests.support.model_calls import RecordingSink, model_request
from tests.support.turn_rig import ANA

URL, KEY = "https://models.test/v1", "sk-test-0123456789abcdef"
LONG = "This model's maximum context length is 8192 tokens."
pytestmark = pytest.mark.httpx2(assert_all_called=False, assert_all_mocked=True)
FRAME = 'data: {"choices": [{"delta": {"content": "Fine."}}]}\n\n'


def streamed(text=FRAME + "data: [DONE]\n\n", content_type="text/event-stream"):
    return httpx.Response(200, content=text, headers={"Content-Type": content_type})


def refused(status, headers=None, **error):
    return httpx.Response(status, json={"error": {"message": "No."} | error}, headers=headers)


@pytest.fixture
async def upstream(httpx2_mock, monkeypatch):
    """Makes an upstream on the SDK's default transport, which is the one that respx intercepts."""
    made = []

    def upstream(**given):
        settings = UpstreamSettings(**{"base_url": URL, "api_key": KEY, "api": "chat"} | given)
        made.append(Upstream("main", settings, client=OpenAiClient(settings, openai.DefaultAsyncHttpxClient)))
        return made[-1]

    monkeypatch.setattr("agent.llm.fallback_model.RETRY_PAUSES", (0.01, 0.01))
    monkeypatch.setattr("agent.llm.transcriber.RETRY_PAUSES", (0.01, 0.01))
    httpx2_mock.get(path__regex="/models$").respond(404)
    yield upstream
    for each in made:
        await each.close()


@pytest.fixture
def chat(httpx2_mock):
    return httpx2_mock.post(path__regex="/chat/completions$")


async def ask(upstream, *history):
    return await FallbackModel([ProviderModel(upstream, "small")]).answer(model_request(*history), RecordingSink())


async def failure(upstream):
    """The error of a single call, with no retry."""
    with pytest.raises(ModelError) as raised:
        await ProviderModel(upstream, "small").answer(model_request(), RecordingSink())
    return raised.value


@pytest.mark.parametrize(
    ("status", "advice", "calls"),
    [
        (400, "will find why in the log", 1),
        (401, "check its API key", 1),
        (402, "check the account's credit", 1),
        (403, "check its API key", 1),
        (404, "check its URL and the model's name", 1),
        (422, "Try again later", 1),
        (429, "over its rate limit", 3),
        *((each, "Try again later", 3) for each in (408, 409, 500, 502, 503, 529)),
    ],
)
async def test_a_status_gets_its_advice_and_only_our_own_retries(upstream, chat, status, advice, calls):
    chat.return_value = refused(status)
    with pytest.raises(ModelError, match=rf"HTTP {status}\)\. .*{advice}"):
        await ask(upstream())
    assert chat.call_count == calls


@pytest.mark.parametrize(
    "body",
    [
        {"json": [{"error": {"code": 400, "message": LONG}}]},
        {"json": {"error": LONG}},
        {"json": {"detail": LONG}},
        {"json": {"object": "error", "message": LONG}},
        {"json": {"error": {"message": "Provider returned error", "metadata": {"raw": LONG}}}},
        {"text": LONG},
    ],
    ids=["in a list", "a string", "detail", "flat", "passed on", "plain text"],
)
async def test_an_overflow_is_understood_in_any_shape(upstream, chat, body):
    chat.respond(400, **body)
    error = await failure(upstream())
    assert isinstance(error, ContextOverflowError) and error.window == 8192


@pytest.mark.parametrize("answer", [refused(400, code="context_length_exceeded"), httpx.Response(413)])
async def test_an_overflow_is_known_by_its_code_or_its_status_alone(upstream, chat, answer):
    chat.return_value = answer
    assert isinstance(await failure(upstream()), ContextOverflowError)


@pytest.mark.parametrize("body", [b"", b"<html>context window</html>", b"\xff\xfe", b"null", b"[" * 100_000])
async def test_an_error_body_that_says_nothing_leaves_the_status(upstream, chat, body):
    chat.respond(502, content=body)
    error = await failure(upstream())
    assert "HTTP 502" in str(error) and error.is_outage


@pytest.mark.parametrize(
    "fields",
    [{"code": "credit_balance_exhausted"}, {"code": "project_spend_limit_exceeded"}, {"type": "insufficient_quota"}],
)
async def test_a_lack_of_credit_is_named_and_not_retried(upstream, chat, fields):
    chat.return_value = refused(429, **fields)
    with pytest.raises(ModelError, match="check the account's credit"):
        await ask(upstream())
    assert chat.call_count == 1


@pytest.mark.parametrize(("status", "retry"), [(500, False), (400, True)])
async def test_a_server_has_the_last_word_on_whether_to_retry(upstream, chat, status, retry):
    chat.return_value = refused(status, {"x-should-retry": json.dumps(retry)})
    assert (await failure(upstream())).is_outage is retry


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "0.3"}, 0.3),
        ({"retry-after-ms": "250", "Retry-After": "1"}, 0.25),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        *(({"Retry-After": each}, None) for each in ("soon", "-1", "", "9" * 400)),
    ],
)
async def test_retry_headers_give_the_wait(upstream, chat, headers, wait):
    chat.return_value = refused(429, headers)
    assert (await failure(upstream())).wait == wait


async def test_retry_after_is_waited_out(upstream, chat):
    chat.side_effect, began = [refused(429, {"Retry-After": "0.3"}), streamed()], time.monotonic()
    assert (await ask(upstream())).text == "Fine." and time.monotonic() - began >= 0.3


async def test_an_error_that_quotes_the_key_loses_it(upstream, chat):
    chat.return_value = refused(400, message=f"Bad request with {KEY}.")
    error = await failure(upstream())
    assert "Bad request" in error.detail and KEY not in error.detail


@pytest.mark.parametrize("content_type", ["text/plain", "text/event-stream; charset=latin-1", ""])
async def test_a_stream_is_read_as_utf8_whatever_its_type(upstream, chat, content_type):
    chat.return_value = streamed(FRAME.replace("Fine", "Schön") + "data: [DONE]\n\n", content_type)
    assert (await ask(upstream())).text == "Schön."


async def test_a_frame_past_the_limit_is_refused(upstream, chat):
    chat.return_value = streamed("data: " + "x" * MAX_FRAME_BYTES)
    assert "something unreadable" in str(await failure(upstream()))


async def test_a_lone_surrogate_in_the_history_is_sent_as_a_question_mark(upstream, chat):
    chat.return_value = streamed()
    await ask(upstream(), HistoryEntry(Message(2, MessageRole.STEER, ANA, "half \ud83d", 0)))
    assert b"half ?" in chat.calls.last.request.content


@pytest.mark.parametrize(("host", "sent"), [("api.openai.com", "org-1"), ("models.test", None)])
async def test_the_organisation_in_the_environment_goes_to_openai_alone(upstream, chat, monkeypatch, host, sent):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer another")
    chat.return_value = streamed()
    await ask(upstream(base_url=f"https://{host}/v1"))
    headers = chat.calls.last.request.headers
    assert (headers.get("OpenAI-Organization"), headers["Authorization"]) == (sent, f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("origin", "kept"),
    [
        ("https://models.test", True),
        ("http://models.test", False),
        ("https://models.test:8443", False),
        ("https://other.test", False),
    ],
)
async def test_credentials_follow_a_redirect_only_within_the_server(upstream, chat, httpx2_mock, origin, kept):
    chat.respond(307, headers={"Location": f"{origin}/moved"})
    moved = httpx2_mock.post(path="/moved").mock(streamed())
    await ask(upstream(auth="azure-key", headers={"X-Gate": "hush"}))
    headers = moved.calls.last.request.headers
    assert (headers.get("api-key"), headers.get("X-Gate")) == ((KEY, "hush") if kept else (None, None))


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, EmbeddingRefusedError), (500, EmbeddingRefusedError), (401, EmbeddingError), (429, EmbeddingError)],
)
async def test_a_refused_embedding_names_the_status_and_not_the_key(upstream, httpx2_mock, status, kind):
    route = httpx2_mock.post(f"{URL}/embeddings").mock(refused(status, message=KEY))
    with pytest.raises(EmbeddingError, match=f"^it answers with status {status}$") as raised:
        await Embedder(upstream(), "small").embed(["one"], 60)
    assert (raised.type, route.call_count) == (kind, 1)


@pytest.mark.parametrize(
    ("answer", "cause", "calls"),
    [
        (refused(401, message=KEY), "answered HTTP 401", 1),
        (refused(503), "answered HTTP 503", 3),
        (httpx.Response(200, text="<html>"), "gave no transcript", 1),
    ],
)
async def test_a_transcription_is_retried_only_after_a_passing_fault(
    upstream, httpx2_mock, tmp_path, answer, cause, calls
):
    (note := tmp_path / "note").write_bytes(recording("Hallo"))
    route = httpx2_mock.post(f"{URL}/audio/transcriptions").mock(answer)
    with pytest.raises(TranscriptionError, match=f"^the transcription server {cause}$"):
        await Transcriber(upstream(), "whisper-1", VoiceSettings()).transcribe(note, "ana")
    assert route.call_count == calls
