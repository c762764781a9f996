"""A stream's status for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from markov_engine import InputError
from markov_engine.stream.rejects import REASONS
from markov_pipelines.jobs.streaming import Status

_COUNTERS = {
    "events": "Events scored",
    "sessions": "Sessions closed",
    "alerts": "Alerts raised",
    "novel": "Events with a symbol that training never saw",
    "keyless": "Lines of a log that had no key",
    "closed_at_bound": "Sessions closed early, at --max-keys",
    "released_at_bound": "Events scored early, at --max-buffered",
    "clock_changes": "Sustained steps backwards in event time",
    "source_gaps": "Parts of the source that were deleted or damaged before they were read",
}
_GAUGES = {
    "events_per_second": "Events scored in the last second",
    "lag_seconds": "How far the latest event is behind the wall clock",
    "open_sessions": "Sessions open",
    "buffered": "Events waiting for the watermark",
    "unusable_streak": "Records in a row that were malformed or had no key",
    "input_unusable": "1 if the stream cannot use its latest input",
}


class _Latest(Collector):
    def __init__(self, status: Status) -> None:
        self.status = status

    def collect(self) -> Iterator[Metric]:
        status = self.status
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"markov_{name}", meaning, status.counts[name])
        rejected = CounterMetricFamily("markov_rejected", "Records rejected", labels=["reason"])
        for reason in REASONS:
            rejected.add_metric([reason], status.counts[reason])
        yield rejected
        for name, meaning in _GAUGES.items():
            if (value := getattr(status, name)) is not None:
                yield GaugeMetricFamily(f"markov_{name}", meaning, float(value))


@contextmanager
def serving(host: str, port: int, first: Status) -> Iterator[Callable[[Status], None]]:
    """Serve /metrics, and yield the function that brings them up to date."""
    latest, registry = _Latest(first), CollectorRegistry()
    registry.register(latest)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"can't serve metrics on {host} port {port}: {error}") from error
    with server:
        try:
            yield lambda status: setattr(latest, "status", status)
        finally:
            server.shutdown()
