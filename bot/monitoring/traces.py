"""Exports OpenTelemetry spans under the GenAI conventions. They are made from committed events, and hold no text.

A trace's ids are derived from its turn's id, so a turn that waits for a day, or outlives its process, is still one
trace.
"""

import secrets
from collections.abc import Callable, Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agent.dispatch import telemetry
from agent.profiles.registry import AgentRegistry
from bot.config.monitoring import TraceSettings
from storage.records import BillingScope, ModelUsage
from storage.schema.columns import new_id

EXPORT_SECONDS = 3
"""The timeout of an export, and so also how long a collector that is down delays the bot's exit."""
_SCOPE = InstrumentationScope("threadhand")


class TraceExporter:
    """Turns telemetry events into spans for turns, model calls and tool calls, and sends them over OTLP."""

    def __init__(self, settings: TraceSettings, agent_registry: Callable[[], AgentRegistry]) -> None:
        assert settings.endpoint
        url = str(settings.endpoint)
        if settings.endpoint.path == "/" and not settings.endpoint.query:
            url += "v1/traces"
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._processor = BatchSpanProcessor(OTLPSpanExporter(url, headers=headers, timeout=EXPORT_SECONDS))
        self._resource = Resource.create({"service.name": settings.service_name})
        self._agent_registry = agent_registry

    def close(self) -> None:
        """Send the last spans. This blocks until they are out."""
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def on_event(self, event: telemetry.TelemetryEvent) -> None:
        match event:
            case telemetry.ModelsUsed(payer, usages):
                for usage in usages:
                    self._export_model_call(payer, usage)
            case telemetry.ToolRan(session_id, call, state, began, seconds):
                attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.wire_id}
                times = (began, began + seconds)
                self._export_span("execute_tool", call.tool, session_id, call.turn_id, times, state, attributes)
            case telemetry.TurnEnded(session, turn):
                agent = self._agent_registry().agent_for(session, turn).name
                attributes = {"gen_ai.agent.name": agent, "gen_ai.provider.name": "threadhand"}
                times = (turn.started_at, turn.ended_at or turn.started_at)
                self._export_span("invoke_agent", agent, session.id, turn.id, times, turn.state, attributes)

    def _export_model_call(self, payer: BillingScope, usage: ModelUsage) -> None:
        upstream = self._agent_registry().models.upstreams.get(usage.upstream)
        attributes: dict[str, str | float] = {
            "gen_ai.provider.name": "azure.ai.openai" if upstream and upstream.settings.on_azure else "openai",
            "gen_ai.request.model": usage.model,
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "threadhand.upstream": usage.upstream,
            "threadhand.purpose": usage.purpose,
        }
        if upstream:
            url = upstream.settings.base_url
            attributes |= {"server.address": url.host or "", "server.port": url.port or 0}
        if usage.usd is not None:
            attributes["threadhand.cost_usd"] = usage.usd
        times = (usage.at - usage.seconds, usage.at)
        self._export_span("chat", usage.model, payer.session_id, payer.turn_id, times, usage.outcome, attributes)

    def _export_span(
        self,
        operation: str,
        target: str,
        session_id: str,
        turn_id: str,
        times: tuple[float, float],
        outcome: str,
        attributes: Mapping[str, str | float],
    ) -> None:
        is_root = operation == "invoke_agent" or not turn_id
        turn_id = turn_id or new_id()
        failed = outcome in ("failed", "unknown")
        shared = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": session_id,
            "threadhand.outcome": str(outcome),
        }
        span = ReadableSpan(
            f"{operation} {target}",
            _span_context(turn_id, None if is_root else secrets.randbits(64)),
            parent=None if is_root else _span_context(turn_id),
            resource=self._resource,
            attributes={**shared, **attributes, **({"error.type": str(outcome)} if failed else {})},
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
            start_time=int(times[0] * 1e9),
            end_time=int(times[1] * 1e9),
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)


def _span_context(turn_id: str, span_id: int | None = None) -> SpanContext:
    """Return the context of a span in a turn's trace. Without a `span_id`, it is the context of the root span."""
    return SpanContext(int(turn_id * 2, 16), span_id or int(turn_id, 16), False, TraceFlags(TraceFlags.SAMPLED))
