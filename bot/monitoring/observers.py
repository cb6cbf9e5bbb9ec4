"""Creates the observers of telemetry events. Prometheus and OpenTelemetry are imported only when they are used."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from agent.dispatch.telemetry import TelemetryEvent, TurnEnded
from agent.profiles.registry import AgentRegistry
from bot.config import extras
from bot.config.monitoring import TraceSettings

if TYPE_CHECKING:
    from bot.monitoring.metrics import PrometheusMetrics
    from bot.monitoring.traces import TraceExporter

log = structlog.get_logger()


def create_metrics(agent_registry: Callable[[], AgentRegistry]) -> "PrometheusMetrics":
    from bot.monitoring.metrics import PrometheusMetrics

    return PrometheusMetrics(agent_registry)


def create_trace_exporter(
    settings: TraceSettings, agent_registry: Callable[[], AgentRegistry]
) -> "TraceExporter | None":
    """Return the exporter, or None if no endpoint is configured."""
    if not settings.endpoint:
        return None
    try:
        from bot.monitoring.traces import TraceExporter
    except ImportError:
        raise extras.missing_extra_error("otel", "traces.endpoint") from None
    return TraceExporter(settings, agent_registry)


def log_turns(event: TelemetryEvent) -> None:
    """Log one line for each turn that ends."""
    if isinstance(event, TurnEnded):
        turn = event.turn
        seconds = round((turn.ended_at or 0) - turn.started_at, 2)
        log.info("a turn ended", session=turn.session_id, turn=turn.id, outcome=turn.state, seconds=seconds)
