"""The server's life: it listens, serves, drains and stops."""

import asyncio
import dataclasses
import ipaddress
import resource
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import uvicorn

from codeact.server.connections import KEEP_ALIVE, BoundedWebSocket, Listener
from codeact.server.e2b.routes import E2b
from codeact.server.e2b.sandboxes import Sandboxes
from codeact.server.gate import Gate
from codeact.server.logs import log
from codeact.server.routes import make_routes
from codeact.server.settings import Settings, Tenant
from codeact.server.shared import Shared
from codeact.server.watchdog import Gauges, Watchdog
from codeact_harness.audit import AuditTarget, as_sink
from codeact_harness.common import CancelScope, Latch, io_loop
from codeact_harness.diagnostics import read_gauges
from codeact_harness.errors import ConfigError
from codeact_harness.executors import Executor
from codeact_harness.policy import Policy, survey
from codeact_proto import MAX_MESSAGE_SIZE

_SHORTEST_PUBLIC_TOKEN = 16
_MOST_IDLE_CONNECTIONS = 10_000
_BACKLOG = 4096
_TIME_TO_SAVE = 60
_DYING_TIME = 15
_POLL = 0.05


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    host: str = "127.0.0.1"
    port: int = 0
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ConfigError("--tls-key needs --tls-cert.")
        if not (self.is_loopback or self.tls_cert or self.behind_proxy):
            raise ConfigError(
                f"On {self.host!r}, tokens and code would cross the network in the clear. Pass "
                "--tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS."
            )

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls_cert is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise ConfigError(
                f"Cannot use the certificate {self.tls_cert}: {error}. Give --tls-cert and "
                "--tls-key PEM files that belong together, with no password."
            ) from None
        return context


class Server:
    """Making one checks the settings and takes the port. Its methods are for any thread."""

    def __init__(
        self,
        executor: Executor,
        policy: Policy,
        settings: Settings,
        token: str,
        endpoint: Endpoint,
        audit: AuditTarget | None = None,
        state: Path | None = None,
        read_gauges: Callable[[], Gauges] = read_gauges,
    ) -> None:
        executor = executor.resolve()
        # Of the descriptors, idle connections may take a quarter, and so may all the queues.
        quarter = _raise_limit_on_descriptors() // 4
        tenants = settings.all_tenants(token, policy, linux=executor.capabilities.linux)
        tenants = [
            dataclasses.replace(one, max_queue=min(one.max_queue, quarter // len(tenants)))
            for one in tenants
        ]
        for tenant in tenants:
            _check_tenant(tenant, executor, endpoint)
        self._tls = endpoint.tls_context()
        self._shared = Shared(executor, executor.build(), settings, tenants, as_sink(audit))
        self._watchdog = Watchdog(
            read_gauges, settings.headroom, self._shared.admission, self._shared.metrics
        )
        self._listener = Listener(
            endpoint.host,
            endpoint.port,
            max_idle=min(quarter, _MOST_IDLE_CONNECTIONS),
            client_timeout=settings.client_timeout,
        )
        port = self._listener.getsockname()[1]
        try:
            usual = platformdirs.user_state_path("codeact") / f"server-{port}"
            self._sandboxes = Sandboxes(self._shared, state or usual)
        except BaseException:
            self._listener.close()
            raise
        e2b = E2b(self._sandboxes, self._shared)
        self._gate = Gate(make_routes(self._shared), e2b, self._shared, self._listener)
        self._is_asked_to_stop = Latch()
        self._drain = CancelScope()

        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self.url = f"{'https' if self._tls else 'http'}://{host}:{port}"

    @property
    def operators_ceiling(self) -> Policy:
        return self._shared.admission.tenants[0].ceiling

    def start(self) -> None:
        self.stopped = io_loop.start(self._serve())

    def drain(self) -> None:
        """Take nothing new, and stop when the last client has left, or at `drain_timeout`."""
        self._is_asked_to_stop.set()

    def stop(self) -> None:
        """Save E2B's sandboxes, end the others now, and stop."""
        self._drain.cancel()
        self._is_asked_to_stop.set()

    async def _serve(self) -> None:
        await self._watchdog.look()
        web = uvicorn.Server(self._web_config())
        serving = asyncio.create_task(web.serve([self._listener]))
        serving.add_done_callback(lambda _: self.stop())
        chores = [
            asyncio.create_task(work()) for work in (self._watchdog.watch, self._listener.sweep)
        ]
        log("listening", url=self.url, executor=self._shared.executor.name)
        try:
            await CancelScope().wait(self._is_asked_to_stop)
            await self._see_clients_off()
        finally:
            web.should_exit = True
            await serving
            for chore in chores:
                chore.cancel()
            self._sandboxes.close()
        log("stopped")

    async def _see_clients_off(self) -> None:
        shared = self._shared
        admission = shared.admission
        shared.is_draining = True
        log("draining", sandboxes=len(admission.leases))
        patience = CancelScope(self._drain, shared.settings.drain_timeout)
        while self._gate.connections.total() and not patience.stopped:
            await asyncio.sleep(_POLL)

        await CancelScope(timeout=_TIME_TO_SAVE).wait(
            io_loop.start(self._sandboxes.save_for_restart())
        )
        patience = CancelScope(timeout=_DYING_TIME)
        while (self._gate.connections.total() or admission.leases) and not patience.stopped:
            for lease in (*admission.waiting(), *admission.leases):
                lease.end("was ended, since the server was shutting down")
            await asyncio.sleep(_POLL)

    def _web_config(self) -> uvicorn.Config:
        tls = self._tls
        return uvicorn.Config(
            self._gate,
            interface="asgi3",
            http="h11",
            ws=BoundedWebSocket,
            ws_max_size=MAX_MESSAGE_SIZE,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=1,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )


def _check_tenant(tenant: Tenant, executor: Executor, endpoint: Endpoint) -> None:
    executor.accept(tenant.ceiling, survey(tenant.ceiling))
    is_public = endpoint.behind_proxy or not endpoint.is_loopback
    if is_public and len(tenant.token) < _SHORTEST_PUBLIC_TOKEN:
        raise ConfigError(
            f"The token of {tenant.name} could be guessed. Use at least {_SHORTEST_PUBLIC_TOKEN} "
            "characters, such as from `openssl rand -hex 24`."
        )


def _raise_limit_on_descriptors() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    except (ValueError, OSError):  # macOS has a lower limit than it says.
        return soft
    return hard
