"""Renders a transcript in the Agent Trajectory Interchange Format (ATIF)."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from agent.llm.apis.base import Json, tool_result_text
from agent.llm.base import HistoryEntry
from agent.util import model_texts
from bot.features.exports.fine_tuning import fixed_instructions
from bot.features.exports.transcript import SessionTranscript, TurnTranscript
from storage.records import MessageRole, ModelUsage, ToolCall


def render_atif(transcript: SessionTranscript, version: str) -> str:
    return json.dumps(_trajectory(transcript, version)) + "\n"


def _trajectory(transcript: SessionTranscript, version: str) -> Json:
    session = transcript.session
    steps = [{"source": "system", "message": fixed_instructions(session)}]
    steps += (step for record in transcript.turns for step in _steps(record, transcript))
    model = next((step["model_name"] for step in steps if "model_name" in step), None)
    return _without_nones(
        schema_version="ATIF-v1.8",
        session_id=session.family,
        trajectory_id=session.id,
        agent=_without_nones(name="threadhand", version=version, model_name=model),
        steps=[{"step_id": number} | step for number, step in enumerate(steps, 1)],
        notes=" ".join(transcript.notes) or None,
        final_metrics=_totals(transcript) | {"total_steps": len(steps)},
        extra=_without_nones(subagent=session.name or None, turns=[_turn(record) for record in transcript.turns]),
        subagent_trajectories=[_trajectory(child, version) for child in transcript.children] or None,
    )


def _turn(record: TurnTranscript) -> Json:
    turn = record.turn
    return _without_nones(
        id=turn.id, state=turn.state, cut=turn.cut or None, feedback=record.score, withheld=record.withheld
    )


def _steps(record: TurnTranscript, transcript: SessionTranscript) -> Iterator[Json]:
    copied = record.turn.session_id != transcript.session.id
    for entry in record.entries:
        message = entry.message
        author = message.author
        extra = _without_nones(turn=record.turn.id, role=message.role, author=author and author.id)
        step = _without_nones(
            timestamp=datetime.fromtimestamp(message.created_at, UTC).isoformat(),
            source="system" if author and author.automatic and message.role is MessageRole.CONTEXT else "user",
            message=model_texts.render_message(message),
            is_copied_context=copied or None,
            extra=extra,
        )
        yield step | _answer(entry, record, transcript) if message.role is MessageRole.ASSISTANT else step
        if message.summary:
            yield {
                "source": "system",
                "message": model_texts.summary_preamble(message.summary),
                "extra": {"role": "summary"},
            }


def _answer(entry: HistoryEntry, record: TurnTranscript, transcript: SessionTranscript) -> Json:
    usage = record.usage_of_answer(entry)
    results = [_result(call, transcript) for call in entry.calls if not call.open]
    return _without_nones(
        source="agent",
        model_name=usage and usage.model,
        tool_calls=[_call(call, record) for call in entry.calls] or None,
        observation={"results": results} if results else None,
        metrics=usage and _metrics(usage),
    )


def _call(call: ToolCall, record: TurnTranscript) -> Json:
    extra = _without_nones(state=call.state, rule=call.rule or None, decision=record.decisions.get(call.id))
    arguments = json.loads(call.arguments)
    return {"tool_call_id": _id_of(call), "function_name": call.tool, "arguments": arguments, "extra": extra}


def _result(call: ToolCall, transcript: SessionTranscript) -> Json:
    started = [{"trajectory_id": child.session.id} for child in transcript.children if child.started_by == call.id]
    return _without_nones(
        source_call_id=_id_of(call), content=tool_result_text(call), subagent_trajectory_ref=started or None
    )


def _id_of(call: ToolCall) -> str:
    """Return a unique id for a call. The server's own id may repeat."""
    return f"call_{call.id}"


def _metrics(usage: ModelUsage) -> Json:
    return _without_nones(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.usd,
        extra={"estimated": True} if usage.estimated else None,
    )


def _totals(transcript: SessionTranscript) -> Json:
    """Return the final metrics. The format includes the children's cost in them, but not the children's tokens."""
    own = transcript.usage
    with_children = [usage for member in transcript.family() for usage in member.usage]
    priced = [usage.usd for usage in with_children if usage.usd is not None]
    return _without_nones(
        total_prompt_tokens=sum(usage.input_tokens for usage in own),
        total_completion_tokens=sum(usage.output_tokens for usage in own),
        total_cached_tokens=sum(usage.cached_tokens for usage in own),
        total_cost_usd=sum(priced) if priced else None,
        extra={"unpriced_requests": sum(usage.usd is None and usage.input_tokens > 0 for usage in with_children)},
    )


def _without_nones(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
