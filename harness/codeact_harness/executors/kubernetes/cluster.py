"""The calls to the API server, each with a bounded retry and errors that name their remedy."""

import functools
import json
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import kubernetes
import urllib3

from codeact_harness.common import in_thread, logged, printable
from codeact_harness.common.descriptors import comes_from_the_limit
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.kubernetes.spec import CONTAINER, EXEC_BRIDGE, Pod
from codeact_harness.executors.linux.rules import LABEL

_CALL_TIMEOUT = 30
# For a quota, which frees up a moment after a pod is deleted, and for a server that is not there.
_RETRY_TIME = 8
_SWEEP_INTERVAL = 60
_MANIFESTS = "Apply `codeact manifests`, and bind its role to the account that you use."


class Refused(ExecutorError):
    def __init__(self, status: int, words: str, wait: float = 0) -> None:
        """A status of 0 means that no answer came."""
        self.status = status
        self.words = words
        self.wait = wait
        super().__init__(printable(f"Kubernetes {_explain(status, words.rstrip('.')[:600])}"))


class Cluster:
    """One namespace. Threads may share it."""

    def __init__(self, configuration: Any, namespace: str) -> None:
        self._configuration = configuration
        self.namespace = namespace
        self._api = kubernetes.client.CoreV1Api(kubernetes.client.ApiClient(configuration))
        self._next_sweep = 0.0

    def create(self, pod: Pod, deadline: float) -> Pod:
        try:
            return self._ask("create_namespaced_pod", deadline, body=pod)
        except Refused as error:
            if "already exists" not in error.words:  # or an earlier try got through
                raise
        return self.read(pod["metadata"]["name"], deadline)

    def read(self, name: str, deadline: float) -> Pod:
        return self._ask("read_namespaced_pod", deadline, name=name)

    def delete(self, name: str, deadline: float) -> None:
        """One that is left ends by itself, and a later sweep removes it."""
        arguments = {"name": name, "grace_period_seconds": 0}
        with logged(f"delete {name}", Refused):
            _retried(
                lambda: self._call("delete_namespaced_pod", arguments).data,
                deadline,
                waits_for_descriptors=True,
            )

    def watch(self, name: str, deadline: float) -> Iterator[Pod]:
        """The pod as it is, and after each change, until the deadline."""
        while (remaining := deadline - time.monotonic()) > 0:
            seconds = min(int(remaining) + 1, _CALL_TIMEOUT - 5)
            chosen = {"field_selector": f"metadata.name={name}", "timeout_seconds": seconds}
            events = self._open("list_namespaced_pod", deadline, watch=True, **chosen)
            try:
                for event in map(json.loads, events):
                    if event["type"] == "DELETED":
                        event["object"]["metadata"].setdefault("deletionTimestamp", "now")
                    if event["type"] != "ERROR":
                        yield event["object"]
            except (urllib3.exceptions.HTTPError, ValueError):
                pass
            finally:
                events.close()
            time.sleep(0.2)

    def exec_bridge(self, name: str, deadline: float) -> Any:
        """Return the WebSocket."""

        def connect() -> Any:
            # `stream` patches the client that it is given, and sets no timeout.
            with kubernetes.client.ApiClient(self._configuration) as client:
                return kubernetes.stream.stream(
                    kubernetes.client.CoreV1Api(client).connect_get_namespaced_pod_exec,
                    *(name, self.namespace),
                    command=EXEC_BRIDGE,
                    container=CONTAINER,
                    tty=False,
                    stdin=True,
                    stdout=True,
                    stderr=True,
                    binary=True,
                    _preload_content=False,
                ).sock

        return _retried(lambda: in_thread(connect).result(_CALL_TIMEOUT), deadline)

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_INTERVAL
            in_thread(self.sweep)

    def sweep(self) -> None:
        """Remove the pods that have ended, whose clients are no longer there to do it."""
        chosen = {"label_selector": LABEL, "limit": 200}
        phases = ",".join(f"status.phase!={phase}" for phase in ("Pending", "Running", "Unknown"))
        with logged("list stale pods", Refused):
            for pod in self._ask("list_namespaced_pod", 0, field_selector=phases, **chosen)[
                "items"
            ]:
                self.delete(pod["metadata"]["name"], 0)

    def _ask(self, method: str, deadline: float, **arguments: Any) -> Pod:
        return dict(_retried(lambda: json.loads(self._call(method, arguments).data), deadline))

    def _open(self, method: str, deadline: float, **arguments: Any) -> Any:
        return _retried(lambda: self._call(method, arguments), deadline)

    def _call(self, method: str, arguments: dict[str, Any]) -> Any:
        options = {"_preload_content": False, "_request_timeout": _CALL_TIMEOUT}
        return getattr(self._api, method)(namespace=self.namespace, **options, **arguments)


def connect(kubeconfig: str | None, context: str | None, namespace: str) -> Cluster:
    return _connect(kubeconfig, context, namespace, os.getpid())


@functools.lru_cache(32)
def _connect(kubeconfig: str | None, context: str | None, namespace: str, _: int) -> Cluster:
    configuration = kubernetes.client.Configuration()
    path = kubeconfig or os.path.expanduser("~/.kube/config")
    is_chosen = kubeconfig or context or os.path.exists(path)
    try:
        if not is_chosen and "KUBERNETES_SERVICE_HOST" in os.environ:
            kubernetes.config.load_incluster_config(configuration)
        else:
            kubernetes.config.load_kube_config(path, context, configuration, persist_config=False)
    except Exception as error:  # only ConfigException is sure to quote no credential
        is_own = isinstance(error, kubernetes.config.ConfigException)
        raise ExecutorError(
            f"Cannot load Kubernetes credentials from {path}: "
            f"{str(error).rstrip('.') if is_own else type(error).__name__}. Set KUBECONFIG, or "
            "pass Kubernetes(kubeconfig=, context=)."
        ) from None
    configuration.retries = False
    configuration.connection_pool_maxsize = 64
    return Cluster(configuration, namespace)


def _retried(
    call: Callable[[], Any], deadline: float, *, waits_for_descriptors: bool = False
) -> Any:
    """A start that waited for a descriptor would hold others, which the rest are waiting for."""
    soon = min(deadline, time.monotonic() + _RETRY_TIME)
    backoff = 0.2
    while True:
        try:
            return call()
        except kubernetes.client.ApiException as error:
            refusal = _refusal(error)
            refusal.__context__ = error
            if refusal.status == 401:
                _connect.cache_clear()  # so that a new login is read
        except (urllib3.exceptions.HTTPError, OSError) as error:
            refusal = Refused(0, str(error) or "it timed out")
            refusal.__context__ = error
        if comes_from_the_limit(refusal) and not waits_for_descriptors:
            raise refusal
        is_brief = not refusal.status or "exceeded quota" in refusal.words
        is_busy = refusal.status == 429 or refusal.status >= 500 or "try again" in refusal.words
        pause = max(refusal.wait, backoff) * random.uniform(1, 1.5)
        backoff = min(5, backoff * 2)
        give_up_at = deadline if is_busy else soon
        if not (is_busy or is_brief) or time.monotonic() + pause > give_up_at:
            raise refusal
        time.sleep(pause)


def _refusal(error: Any) -> Refused:
    status = error.status or 0
    words = error.body or error.reason or ""
    words = words.decode(errors="replace") if isinstance(words, bytes) else str(words)
    if handshake := re.match(r"Handshake status (\d+)", words):
        status = int(handshake[1])
        words = words.rpartition("-+-+-")[2]
    if message := re.search(r'"message": ?"(.*?)", ?"(reason|code|details)"', words):
        words = re.sub(r"\\+", "", message[1])
    wait = str((error.headers or {}).get("Retry-After", ""))
    return Refused(status, words, min(30, int(wait)) if wait.isdigit() else 0)


def _explain(status: int, words: str) -> str:
    if not status:
        return f"did not answer: {words}. Check that `kubectl get pods` works in this context."
    if status == 429 or status >= 500:
        return f"stayed busy or failing ({status}): {words}. Start fewer at once, or use a Pool."
    remedies = [
        (status == 401, "The credentials were not accepted. Log in to the cluster again."),
        ("quota" in words, "Close other sandboxes, bound them with a Pool, or raise the quota."),
        ("RuntimeClass" in words, "Name a runtime_class that `kubectl get runtimeclass` lists."),
        (" cannot " in words or status == 404, _MANIFESTS),
        (True, "Check the arguments of Kubernetes(...), and the namespace's admission rules."),
    ]
    return f"refused ({status}): {words}. {next(remedy for fits, remedy in remedies if fits)}"
