"""Prometheus metrics: counters of what this process has committed, and gauges of the current state."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import prometheus_client as prometheus
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from agent.dispatch import telemetry
from agent.profiles.registry import AgentRegistry
from bot.runtime.health import HealthReport
from storage.records import ModelUsage
from storage.reports.metrics import QueueStats

MAX_LABEL_VALUES = 300
OTHER = "(other)"
_PREFIX = "threadhand"
_BUCKET_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


@dataclass(frozen=True)
class _BoundedLabel:
    """Limits the values of one label, and reports the rest as `OTHER`.

    A model can invent a tool's name, a person can invent a model's, and a server can keep listing new tools.
    """

    known: Callable[[], Container[str]]
    seen: set[str] = field(default_factory=set)

    def __call__(self, name: str, *, real: bool = False) -> str:
        """Return the label's value for a name.

        `real` means that the name is known to exist, even if it is not listed.
        """
        if name not in self.seen and len(self.seen) < MAX_LABEL_VALUES and (real or name in self.known()):
            self.seen.add(name)
        return name if name in self.seen else OTHER


class PrometheusMetrics:
    """Counts telemetry events, and renders the `/metrics` page."""

    def __init__(self, agent_registry: Callable[[], AgentRegistry]) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._agent_registry = agent_registry
        self._registry = registry = CollectorRegistry()
        prometheus.ProcessCollector(namespace=_PREFIX, registry=registry)
        self._tool_label = _BoundedLabel(
            lambda: {tool for agent in agent_registry().agents.values() for tool in agent.toolbox.catalog().tools}
        )
        self._model_label = _BoundedLabel(lambda: agent_registry().models.known_models)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, _PREFIX, registry=registry)

        def seconds(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(
                name, description, labels, _PREFIX, unit="seconds", registry=registry, buckets=_BUCKET_SECONDS
            )

        model = ("upstream", "model")
        self._requests = counter("llm_calls", "Requests to a model's server.", *model, "purpose", "outcome")
        self._tokens = counter("llm_tokens", "Tokens used. Input leaves out the cached ones.", *model, "type")
        self._cost = counter("llm_cost_usd", "What the calls of a known price have cost.", *model)
        self._request_time = seconds("llm_call_duration", "From a request to the end of its stream.", *model)
        self._calls = counter("tool_calls", "Calls that have their result.", "tool", "outcome")
        self._call_time = seconds("tool_call_duration", "How long a tool ran.", "tool")
        self._prompts = counter("prompts", "Prompts asked and closed, and votes on them.", "event")
        self._turns = counter("turns", "Turns that have ended.", "outcome")
        self._turn_time = seconds("turn_duration", "From a turn's beginning to its end, with its waits.")
        self._lag = seconds("delivery_lag", "From storing a post to its first showing.", "account")
        self._refused = counter("posts_refused", "Posts that were given up.", "account")
        self._warnings = counter("warnings", "Warnings to the operators, with the repeats.")

    def on_event(self, event: telemetry.TelemetryEvent) -> None:
        match event:
            case telemetry.ModelsUsed(_, used):
                for usage in used:
                    self._count_request(usage)
            case telemetry.CallSettled(tool, state):
                self._calls.labels(self._tool_label(tool), state).inc()
            case telemetry.ToolRan():
                self._call_time.labels(self._tool_label(event.call.tool, real=True)).observe(event.seconds)
            case telemetry.PromptChanged(change):
                self._prompts.labels(change).inc()
            case telemetry.TurnEnded(_, turn):
                self._turns.labels(turn.state).inc()
                self._turn_time.observe(max(0, (turn.ended_at or 0) - turn.started_at))
            case telemetry.PostShown(account, lag):
                self._lag.labels(account).observe(max(0, lag))
            case telemetry.PostRefused(account):
                self._refused.labels(account).inc()
            case telemetry.WarningRaised():
                self._warnings.inc()

    def render(self, health: HealthReport, queues: Mapping[str, QueueStats], tasks: int, now: float) -> bytes:
        """Return the `/metrics` page. The gauges are created anew, so a part that a reload removed leaves none."""
        gauges = CollectorRegistry()

        def gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> None:
            family = Gauge(name, description, [label], _PREFIX, registry=gauges)
            for key, value in values.items():
                family.labels(key).set(value)

        depths = {name: queue.depth for name, queue in queues.items()}
        ages = {name: max(0, now - queue.oldest_at) for name, queue in queues.items() if queue.oldest_at}
        upstreams = self._agent_registry().models.upstreams
        in_use = {name: upstream.slots.in_use for name, upstream in upstreams.items()}
        waiting = {name: upstream.slots.waiting for name, upstream in upstreams.items()}
        is_up = {name: not problem for name, problem in health.problems.items()}
        gauge("queue_depth", "What is waiting or under way.", "queue", depths)
        gauge("queue_oldest_age_seconds", "How long the oldest has waited.", "queue", ages)
        gauge("llm_slots_in_use", "Calls under way.", "upstream", in_use)
        gauge("llm_slots_waiting", "Calls that wait for a slot.", "upstream", waiting)
        gauge("up", "Whether a part is well.", "part", is_up)
        Gauge("ready", "Whether /readyz gives 200.", (), _PREFIX, registry=gauges).set(health.ready)
        Gauge("tasks", "Tasks on the event loop.", (), _PREFIX, registry=gauges).set(tasks)
        if health.backup_age is not None:
            Gauge("backup_age_seconds", "Since the last backup.", (), _PREFIX, registry=gauges).set(health.backup_age)
        return prometheus.generate_latest(self._registry) + prometheus.generate_latest(gauges)

    def _count_request(self, usage: ModelUsage) -> None:
        name = self._model_label(f"{usage.upstream}/{usage.model}", real=usage.outcome == "done")
        model = (usage.upstream, OTHER if name == OTHER else usage.model)
        self._requests.labels(*model, usage.purpose, usage.outcome).inc()
        self._request_time.labels(*model).observe(usage.seconds)
        uncached = usage.input_tokens - usage.cached_tokens
        for kind, count in (("input", uncached), ("cached", usage.cached_tokens), ("output", usage.output_tokens)):
            self._tokens.labels(*model, kind).inc(max(0, count))
        if usage.usd is not None:
            self._cost.labels(*model).inc(max(0, usage.usd))
