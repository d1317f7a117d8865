"""What all routes share."""

from collections.abc import Callable, Sequence

from codeact.server.admission import Admission
from codeact.server.bodies import Bodies
from codeact.server.lease import Lease
from codeact.server.metrics import Metrics
from codeact.server.settings import Settings, Tenant
from codeact.server.tokens import Tokens
from codeact_harness.audit import Audit, AuditEvent
from codeact_harness.executors import Executor
from codeact_harness.sandbox import GuestSource


class Shared:
    def __init__(
        self,
        executor: Executor,
        image: str,
        settings: Settings,
        tenants: Sequence[Tenant],
        audit: Callable[[AuditEvent], object] | None,
    ) -> None:
        self.executor = executor
        self.image = image
        self.settings = settings
        self.audit_sink = audit
        self.tokens = Tokens(tenants)
        self.metrics = Metrics()
        self.bodies = Bodies(settings)
        starts = executor.starts_at_once
        self.admission = Admission(
            tenants,
            {"remote": starts, "e2b": starts, "run_code": settings.concurrency},
            self.metrics,
        )
        self.is_draining = False

    def guests_for(self, lease: Lease) -> GuestSource:
        """The lease learns of each guest that this starts."""
        return GuestSource(self.executor.for_tenant(lease.tenant.name), on_start=lease.attach)

    def audit_of(self, lease: Lease) -> Audit:
        audit = Audit(self.audit_sink, lease.tenant.ceiling, lease.identity)
        audit.guest = lease.guest.name if lease.guest else ""
        return audit

    def note_shed(self, tenant: Tenant, cause: str) -> None:
        self.metrics.shed.labels(tenant.name, cause).inc()
