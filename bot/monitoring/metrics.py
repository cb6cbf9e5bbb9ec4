"""Prometheus's counters of what this process has committed, and its gauges of how things stand."""

from collections.abc import Callable, Container, Iterable, Mapping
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
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


@dataclass(frozen=True)
class _Bounded:
    """A label's values. A model can invent a tool's name, a person a model's, and a server can list ever new ones."""

    known: Callable[[], Container[str]]
    seen: set[str] = field(default_factory=set)

    def __call__(self, name: str, *, real: bool = False) -> str:
        if name not in self.seen and len(self.seen) < MAX_LABEL_VALUES and (real or name in self.known()):
            self.seen.add(name)
        return name if name in self.seen else OTHER


class PrometheusMetrics:
    def __init__(self, agent_registry: Callable[[], AgentRegistry]) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._roster = agent_registry
        self._registry = registry = CollectorRegistry()
        prometheus.ProcessCollector(namespace=_PREFIX, registry=registry)
        self._tool = _Bounded(
            lambda: {t for agent in agent_registry().agents.values() for t in agent.toolbox.catalog().tools}
        )
        self._model = _Bounded(lambda: agent_registry().models.known_models)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, _PREFIX, registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, _PREFIX, unit="seconds", registry=registry, buckets=_SECONDS)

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

    def on_event(self, fact: telemetry.TelemetryEvent) -> None:
        match fact:
            case telemetry.ModelsUsed(_, used):
                for each in used:
                    self._count_request(each)
            case telemetry.CallSettled(tool, state):
                self._calls.labels(self._tool(tool), state).inc()
            case telemetry.ToolRan():
                self._call_time.labels(self._tool(fact.call.tool, real=True)).observe(fact.seconds)
            case telemetry.PromptChanged(event):
                self._prompts.labels(event).inc()
            case telemetry.TurnEnded(_, turn):
                self._turns.labels(turn.state).inc()
                self._turn_time.observe(max(0, (turn.ended_at or 0) - turn.started_at))
            case telemetry.PostShown(account, lag):
                self._lag.labels(account).observe(max(0, lag))
            case telemetry.PostRefused(account):
                self._refused.labels(account).inc()
            case telemetry.WarningRaised():
                self._warnings.inc()

    def render(self, checkup: HealthReport, queues: Mapping[str, QueueStats], tasks: int, now: float) -> bytes:
        """The gauges are made anew, so that a part that a reload has removed leaves none behind."""
        gauges = CollectorRegistry()

        def gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> None:
            family = Gauge(name, meaning, [label], _PREFIX, registry=gauges)
            for key, value in values:
                family.labels(key).set(value)

        slots = [(name, each.slots) for name, each in self._roster().models.upstreams.items()]
        ages = ((name, max(0, now - each.oldest_at)) for name, each in queues.items() if each.oldest_at)
        gauge("queue_depth", "What is waiting or under way.", "queue", ((n, q.depth) for n, q in queues.items()))
        gauge("queue_oldest_age_seconds", "How long the oldest has waited.", "queue", ages)
        gauge("llm_slots_in_use", "Calls under way.", "upstream", ((n, each.in_use) for n, each in slots))
        gauge("llm_slots_waiting", "Calls that wait for a slot.", "upstream", ((n, each.waiting) for n, each in slots))
        gauge("up", "Whether a part is well.", "part", ((n, not problem) for n, problem in checkup.problems.items()))
        Gauge("ready", "Whether /readyz gives 200.", (), _PREFIX, registry=gauges).set(checkup.ready)
        Gauge("tasks", "Tasks on the event loop.", (), _PREFIX, registry=gauges).set(tasks)
        if checkup.backup_age is not None:
            Gauge("backup_age_seconds", "Since the last backup.", (), _PREFIX, registry=gauges).set(checkup.backup_age)
        return prometheus.generate_latest(self._registry) + prometheus.generate_latest(gauges)

    def _count_request(self, used: ModelUsage) -> None:
        name = self._model(f"{used.upstream}/{used.model}", real=used.outcome == "done")
        model = (used.upstream, OTHER if name == OTHER else used.model)
        self._requests.labels(*model, used.purpose, used.outcome).inc()
        self._request_time.labels(*model).observe(used.seconds)
        fresh = used.input_tokens - used.cached_tokens
        for kind, count in (("input", fresh), ("cached", used.cached_tokens), ("output", used.output_tokens)):
            self._tokens.labels(*model, kind).inc(max(0, count))
        if used.usd is not None:
            self._cost.labels(*model).inc(max(0, used.usd))
