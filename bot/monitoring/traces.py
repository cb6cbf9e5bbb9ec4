"""Sends spans under OpenTelemetry's GenAI conventions. They are made from what was committed, and hold no text.

A trace's ids follow from its turn's, so a turn that waits for a day, or outlives its process, is still one trace.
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
"""Also what a collector that is down adds to the bot's exit."""
_SCOPE = InstrumentationScope("threadhand")


class TraceExporter:
    def __init__(self, settings: TraceSettings, agent_registry: Callable[[], AgentRegistry]) -> None:
        assert settings.endpoint
        url = str(settings.endpoint)
        if settings.endpoint.path == "/" and not settings.endpoint.query:
            url += "v1/traces"
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self._processor = BatchSpanProcessor(OTLPSpanExporter(url, headers=headers, timeout=EXPORT_SECONDS))
        self._resource = Resource.create({"service.name": settings.service_name})
        self._roster = agent_registry

    def close(self) -> None:
        """Blocks while the last spans go out."""
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def on_event(self, fact: telemetry.TelemetryEvent) -> None:
        match fact:
            case telemetry.ModelsUsed(payer, used):
                for each in used:
                    self._chat(payer, each)
            case telemetry.ToolRan(session_id, call, state, began, seconds):
                about = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.wire_id}
                times = (began, began + seconds)
                self._send("execute_tool", call.tool, session_id, call.turn_id, times, state, about)
            case telemetry.TurnEnded(session, turn):
                agent = self._roster().agent_for(session, turn).name
                about = {"gen_ai.agent.name": agent, "gen_ai.provider.name": "threadhand"}
                times = (turn.started_at, turn.ended_at or turn.started_at)
                self._send("invoke_agent", agent, session.id, turn.id, times, turn.state, about)

    def _chat(self, payer: BillingScope, used: ModelUsage) -> None:
        upstream = self._roster().models.upstreams.get(used.upstream)
        about: dict[str, str | float] = {
            "gen_ai.provider.name": "azure.ai.openai" if upstream and upstream.settings.on_azure else "openai",
            "gen_ai.request.model": used.model,
            "gen_ai.usage.input_tokens": used.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": used.cached_tokens,
            "gen_ai.usage.output_tokens": used.output_tokens,
            "threadhand.upstream": used.upstream,
            "threadhand.purpose": used.purpose,
        }
        if upstream:
            url = upstream.settings.base_url
            about |= {"server.address": url.host or "", "server.port": url.port or 0}
        if used.usd is not None:
            about["threadhand.cost_usd"] = used.usd
        times = (used.at - used.seconds, used.at)
        self._send("chat", used.model, payer.session_id, payer.turn_id, times, used.outcome, about)

    def _send(
        self,
        operation: str,
        target: str,
        session_id: str,
        turn_id: str,
        times: tuple[float, float],
        outcome: str,
        about: Mapping[str, str | float],
    ) -> None:
        turn_id, top = turn_id or new_id(), operation == "invoke_agent" or not turn_id
        failed = outcome in ("failed", "unknown")
        shared = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": session_id,
            "threadhand.outcome": str(outcome),
        }
        span = ReadableSpan(
            f"{operation} {target}",
            _context(turn_id, None if top else secrets.randbits(64)),
            parent=None if top else _context(turn_id),
            resource=self._resource,
            attributes={**shared, **about, **({"error.type": str(outcome)} if failed else {})},
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
            start_time=int(times[0] * 1e9),
            end_time=int(times[1] * 1e9),
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)


def _context(turn_id: str, span_id: int | None = None) -> SpanContext:
    return SpanContext(int(turn_id * 2, 16), span_id or int(turn_id, 16), False, TraceFlags(TraceFlags.SAMPLED))
