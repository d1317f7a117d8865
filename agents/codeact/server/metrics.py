"""What `/metrics` has."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import prometheus_client as prometheus

from codeact.server.settings import Tenant

CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST
_WAITS = (0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 30)


class Metrics:
    def __init__(self) -> None:
        registry = prometheus.CollectorRegistry()
        self._registry = registry
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "codeact_requests",
            "Requests that have been answered.",
            ["tenant", "route", "status"],
            registry=registry,
        )
        self.sandboxes = prometheus.Gauge(
            "codeact_sandboxes", "Live sandboxes.", ["tenant", "route"], registry=registry
        )
        self.queued = prometheus.Gauge(
            "codeact_queued", "Requests that wait for room.", ["tenant", "route"], registry=registry
        )
        self.waits = prometheus.Histogram(
            "codeact_wait_seconds",
            "How long a sandbox waited to be admitted.",
            ["tenant", "route"],
            buckets=_WAITS,
            registry=registry,
        )
        self.shed = prometheus.Counter(
            "codeact_shed",
            "Requests that were told to try again.",
            ["tenant", "cause"],
            registry=registry,
        )
        self.evictions = prometheus.Counter(
            "codeact_evictions",
            "Sandboxes that were ended to make room.",
            ["tenant", "resource"],
            registry=registry,
        )
        self.spare = prometheus.Gauge(
            "codeact_spare",
            "What is free beyond the headroom: bytes, processes or descriptors.",
            ["resource"],
            registry=registry,
        )

    def as_text(self, reader: Tenant) -> bytes:
        return prometheus.generate_latest(_SeenBy(self._registry, reader))


@dataclass
class _SeenBy:
    registry: prometheus.CollectorRegistry
    reader: Tenant

    def collect(self) -> Iterator[prometheus.Metric]:
        for whole in self.registry.collect():
            metric = copy.copy(whole)
            metric.samples = [
                sample
                for sample in whole.samples
                if self.reader.may_see(sample.labels.get("tenant", ""))
                and not sample.name.endswith("_created")
            ]
            yield metric
