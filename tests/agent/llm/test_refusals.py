"""What servers refuse, in the shapes and with the codes that they have for it."""

from dataclasses import replace

import pytest
from aiohttp import web

from agent.llm.base import HistoryEntry, ModelError
from agent.llm.settings import ModelParameters, UpstreamSettings
from agent.llm.transcriber import Transcriber, VoiceSettings
from agent.llm.upstreams.upstream import Upstream
from agent.tools.base import Tool
from storage.records import StoredFile
from tests.support.fakes.model import KEY, Reason, Say, Use, both_apis, frame
from tests.support.fakes.responses import event
from tests.support.fakes.transcription import FakeTranscriber, recording
from tests.support.model_calls import (
    FIRST_MESSAGE,
    STEER,
    as_history_entry,
    ask_model,
    assert_learns_quirk,
    model_request,
)

on_responses = pytest.mark.parametrize("model", ["responses"], indirect=True)


def failed(code):
    response = {"status": "failed", "error": {"code": code, "message": "No."}}
    return Say(event("response.failed", response=response), finish=False)


async def test_a_field_that_a_validator_names_is_left_out_and_what_it_quotes_is_no_hint(model):
    fault = {"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted", "input": "context window"}
    said = web.json_response({"object": "error", "message": {"detail": [fault]}}, status=422)
    await ask_model(model, said, Say("Fine."), parameters=ModelParameters(top_p=0.5))
    assert "stream_options" not in model.heard[1].raw and "top_p" in model.heard[1].raw


@on_responses
@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation", "data_residency_mismatch"])
async def test_a_response_that_has_failed_for_good_is_not_asked_for_again(model, code):
    with pytest.raises(ModelError, match="refused the request") as refused:
        await ask_model(model, failed(code))
    assert len(model.heard) == 1 and not refused.value.fault


@on_responses
async def test_an_image_that_is_refused_after_the_200_is_left_out(model):
    asked = HistoryEntry(replace(FIRST_MESSAGE.message, files=(StoredFile("a.png", picture="key"),)))
    got = await ask_model(
        model, failed("image_parse_error"), Say("Fine."), history=[asked], pictures={"key": b"\x89PNG"}
    )
    assert got.text == "Fine." and [len(heard.pictures) for heard in model.heard] == [1, 0]


async def test_an_answer_that_the_window_ends_is_cut_short(model):
    assert (await ask_model(model, Say("So", frame(finish="model_length"), finish=False))).cut


@both_apis
async def test_schemas_that_mcp_allows_or_servers_get_wrong_do_not_fail_the_request(model):
    by_id = {"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"by": {"const": "name"}, "name": {"type": "string"}}}
    either = {"type": "object", "oneOf": [by_id, {"$ref": "#/$defs/Name"}], "$defs": {"Name": by_name}}
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}], "required": True}
    schemas = [either, {"properties": {"pair": pair, "type": "object"}}, {"properties": None, "required": None}]
    await ask_model(model, Say("Fine."), tools=[Tool(f"t{n}", "", each, True, None) for n, each in enumerate(schemas)])
    assert model.heard[0].body["tools"][0]["function"]["parameters"]["properties"] == {
        "by": {"anyOf": [{"const": "id"}, {"const": "name"}]},
        "id": {"type": "integer"},
        "name": {"type": "string"},
    }


@pytest.mark.parametrize("name", ["whisper-1", "gpt-transcribe"])
async def test_a_language_is_given_as_the_transcribing_model_takes_it(name, tmp_path):
    (note := tmp_path / "note").write_bytes(recording("Hallo"))
    async with FakeTranscriber().running() as fake:
        upstream = Upstream("ears", UpstreamSettings(base_url=f"{fake.url}/v1", api_key=KEY))
        try:
            assert await Transcriber(upstream, name, VoiceSettings(language="de")).transcribe(note, "ana") == "Hallo"
        finally:
            await upstream.close()
    assert "de" in fake.heard[0].values()


async def test_a_server_that_wants_reasoning_with_every_answer_gets_its_own_or_a_placeholder(model):
    def objection(heard):
        lacking = any(not m.get("reasoning_content") for m in heard.messages if m["role"] == "assistant")
        return lacking and "The `reasoning_content` in the thinking mode must be passed back to the API."

    plain, calling = [
        as_history_entry(await ask_model(model, each)) for each in (Say("Hi."), Say(Reason("Hm."), Use("a")))
    ]
    model.heard.clear()
    heard = await assert_learns_quirk(model, objection, model_request(plain, STEER, calling))
    assert [m["reasoning_content"] for m in heard.messages if m["role"] == "assistant"] == [" ", "Hm."]


async def test_a_server_that_wants_every_call_signed_can_take_over_from_another(model):
    def signatures(heard):
        calls = (m["tool_calls"][0] for m in heard.messages if "tool_calls" in m)
        return [each.get("extra_content", {}).get("google", {}).get("thought_signature") for each in calls]

    signed = frame({"tool_calls": [{"index": 0, "extra_content": {"google": {"thought_signature": "c2ln"}}}]})
    unsigned, own = [as_history_entry(await ask_model(model, each)) for each in (Say(Use("a")), Say(Use("b"), signed))]
    model.heard.clear()
    complaint = "Function call is missing a thought_signature in functionCall parts."
    heard = await assert_learns_quirk(
        model, lambda heard: None in signatures(heard) and complaint, model_request(unsigned, own)
    )
    assert signatures(heard) == ["skip_thought_signature_validator", "c2ln"]
