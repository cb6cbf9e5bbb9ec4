"""What a route makes of a body, before anything is stored."""

import json
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.features.automation.settings import WebhookSettings
from bot.features.automation.webhooks import payloads, renderer
from bot.features.automation.webhooks.templates import WebhookTemplateError
from channels.formatting.safe_html import to_html

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def read(body, headers=None, **keys):
    route = WebhookSettings(**{"verify": "github", "secret": "s", "deliver_to": "slack:#ops"} | keys)
    return renderer.render_delivery("ci", route, {"content-type": JSON} | (headers or {}), json.dumps(body).encode())


@pytest.mark.parametrize(
    ("raw", "content_type", "body"),
    [
        ('{"a": "ü"}'.encode(), JSON, {"a": "ü"}),
        ('{"a": "ü"}'.encode("utf-8-sig"), "application/vnd.api+json", {"a": "ü"}),
        ('{"a": "ü"}'.encode("utf-16"), f"{JSON}; charset=utf-16", {"a": "ü"}),
        (b'{"a": "b=c"}', FORM, {"a": "b=c"}),
        (b"a=1+2&b=%C3%BC&b=&c=", FORM, {"a": "1 2", "b": ["ü", ""], "c": ""}),
        (b"payload=%7B%22a%22%3A1%7D", FORM, {"a": 1}),
        (b"Hello, World!", FORM, "Hello, World!"),
        (b"[ALERT] disk full\r\n", "text/plain", "[ALERT] disk full\n"),
        ("диск".encode("koi8-r"), "text/plain; charset=koi8-r", "диск"),
        (b"caf\xe9", "text/plain; charset=nonsense", "café"),
        (b"", JSON, ""),
        (b"[" * 64 + b"]" * 64, JSON, json.loads("[" * 64 + "]" * 64)),
    ],
)
def test_json_forms_and_text_are_read(raw, content_type, body):
    assert payloads.parse(raw, content_type) == body


@pytest.mark.parametrize("lead", ["", "a", "ab", "%", "%4", "&&x"])
def test_a_long_form_reads_as_urllib_reads_it(lead):
    form = f"text={lead}{'%C3%BC+%zz' * 15_000}%"
    expected = {name: value for name, [value] in parse_qs(form, keep_blank_values=True).items()}
    assert payloads.parse(form.encode(), FORM) == expected


@pytest.mark.parametrize(
    ("raw", "content_type", "cause"),
    [
        (b"[" * 65 + b"]" * 65, JSON, "nested more than 64"),
        (b'{"a":' * 100_000, JSON, "nested more than 64"),
        (b"[" * 100_000, "text/plain", "nested more than 64"),
        (b"payload=" + b'{"a":' * 70 + b"1" + b"}" * 70, FORM, "nested more than 64"),
        (b'{"a": 1', JSON, "not valid JSON"),
        (b"9" * 5000, JSON, "not valid JSON"),
        (b"a=1&" * 10_001, FORM, "more than 10,000 fields"),
        (bytes(range(32)) * 9, "application/octet-stream", "not text"),
        (b"--x", "multipart/form-data; boundary=x", "multipart"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_cannot_be_read_is_refused_with_its_cause(raw, content_type, cause):
    with pytest.raises(payloads.BadPayloadError, match=cause):
        payloads.parse(raw, content_type)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ body.items }} {{ body.none }}|{{ body.yes }} {{ body.labels }}", '[1, 2] |true {"a": "ü"}'),
        ("{{ body.no.such | default('?') }}{% if body.no.such %}!{% endif %}", "?"),
        ("{% for k, v in body.labels.items() %}{{ k }}={{ v }}{% endfor %}", "a=ü"),
        ("{{ body.values | default('none') }} {{ body.get('yes') }}", "none true"),
        ("{{ event }} {{ route }} {{ headers['x-github-event'] }}", "push ci push"),
        ("{{ body.jinja }} {{ body.broken }}", "{{ 7 * 7 }} ?"),
    ],
)
def test_a_prompt_shows_the_payload_as_data(template, text):
    body = {"items": [1, 2], "none": None, "yes": True, "labels": {"a": "ü"}, "jinja": "{{ 7 * 7 }}"}
    assert read(body | {"broken": "\ud800"}, {"x-github-event": "push"}, prompt=template).text == text


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("fine\n{{ body.run.name }}", "prompt, line 2: the payload has no field 'run'"),
        ("{% for each in body.alerts %}x{% endfor %}", "no field 'alerts'"),
        ("{{ body.n / 0 }}", "division by zero"),
        ("{{ body.__class__.__mro__ }}", "unsafe"),
        ("{{ body.clear() }}", "unsafe"),
        ("{% for _ in range(body.n) %}x{% endfor %}", "Range too big"),
        ("{% for _ in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "more than 2,000,000 characters"),
    ],
)
def test_a_template_that_fails_says_where_and_why(template, cause):
    with pytest.raises(WebhookTemplateError, match=cause):
        read({"n": 10**9}, prompt=template)


def test_the_filter_a_ping_and_an_empty_prompt_drop_a_delivery():
    wanted = "{{ body.run.state == 'failed' and 'main' in body.branches }}"
    assert isinstance(
        read({"run": {"state": "failed"}, "branches": ["main"]}, filter=wanted), renderer.RenderedDelivery
    )
    assert read({}, filter=wanted) == read({"run": {"state": "failed"}}, filter=wanted)
    assert read({}, filter=wanted).reason == "the filter is false"
    assert "ping" in read({}, {"x-github-event": "ping"}).reason
    assert "empty" in read({}, prompt="{% if body.a %}go{% endif %}").reason


@given(st.text("ab1_*`[]()<>~|\\!:/@. ", min_size=1).map(lambda text: f"x {text} y"))
def test_a_payloads_markdown_stays_text_in_a_post(text):
    html = to_html(read({"text": text}, post="**Said:** {{ body.text }}").text)
    shown = html.removeprefix("<p><strong>Said:</strong> ").removesuffix("</p>")
    assert shown.replace("&lt;", "<").replace("&gt;", ">") == text


def test_a_post_can_link_a_payloads_url_and_vouch_for_its_markdown():
    body = {"url": "https://example.org/_a_?b=1", "name": "high_cpu", "notes": "**new**"}
    text = read(body, post="[`{{ body.name }}`]({{ body.url }}) {{ body.notes | markdown }}").text
    assert text == "[`high_cpu`](https://example.org/_a_?b=1) **new**"
