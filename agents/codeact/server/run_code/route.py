"""Takes one request from its body to its reply.

A trainer retries on 504 alone, and scores any other failure against the program. So all that is
not the request's own fault is a 504, and is sent before the trainer would give up.
"""

import asyncio
import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from codeact.judge.compilers import Compilers, MissingTools
from codeact.judge.run import Outcome, carry_out
from codeact.server.lease import Busy, Lease
from codeact.server.logs import log
from codeact.server.run_code.reply import reply_to, succeeded
from codeact.server.run_code.request import Order, check_compiler_had_room, read_order
from codeact.server.settings import Tenant
from codeact.server.shared import Shared
from codeact_harness.common import Cancelled, CancelScope, DeadlineExceeded, clock, compute
from codeact_harness.errors import CodeActError, ConfigError, PolicyError
from codeact_harness.sandbox import NoResult, TrialBox

# Work on less than this is quicker than a change of thread.
_SMALL = 64 << 10


class RunCode:
    """An ASGI application, since it holds its lease until the reply has left."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._compilers = Compilers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        tenant: Tenant = request.state.tenant
        if not self._shared.executor.capabilities.linux:
            raise HTTPException(
                501, "This server runs Pyodide, which has no programs. Give it another --executor."
            )
        try:
            await self._serve(request, tenant, send)
        except (CodeActError, NoResult, DeadlineExceeded) as error:
            await self._shared.bodies.discard(request)
            raise self._as_refusal(error, tenant) from None

    async def _serve(self, request: Request, tenant: Tenant, send: Send) -> None:
        shared = self._shared
        arrival = clock.now()
        async with shared.bodies.holding(request, tenant) as body:
            order = await self._read(body, tenant)
            lease = Lease(tenant, "run_code", CancelScope())
            lease.scope.deadline = arrival + order.patience
            max_wait = min(order.max_wait, shared.settings.max_wait) - (clock.now() - arrival)
            watching = asyncio.create_task(_end_when_client_leaves(request, lease))
            try:
                async with shared.admission.admitting(lease, max_wait):
                    outcome = await self._run(order, lease)
                    watching.cancel()
                    await shared.bodies.send_json(send, reply_to(order.run, outcome))
            except Cancelled:
                if watching.done():
                    raise ClientDisconnect from None
                raise NoResult(f"the guest {lease.end_reason}", "Try again.") from None
            finally:
                watching.cancel()

    async def _read(self, body: bytearray, tenant: Tenant) -> Order:
        def read() -> Order:
            order = read_order(body, tenant.ceiling, self._shared.settings)
            body.clear()
            return order

        return read() if len(body) < _SMALL else await compute(read)

    async def _run(self, order: Order, lease: Lease) -> Outcome:
        shared = self._shared
        run = order.run

        def new_box(source: bytes) -> TrialBox:
            box = TrialBox(
                shared.guests_for(lease),
                run.limits.policy,
                run.toolchain.language.file,
                source,
                identity=lease.identity,
                audit=shared.audit_sink,
            )
            lease.ask_guest_for_stats = box.stats
            return box

        status = "SandboxError"
        try:
            outcome = await carry_out(run, new_box, self._compilers, lease.scope)
            check_compiler_had_room(run, outcome)
            status = "Success" if succeeded(run, outcome) else "Failed"
            return outcome
        finally:
            if shared.audit_sink:
                code = run.source.decode(errors="replace")
                await shared.audit_of(lease).record(
                    "server", action="run_code", language=order.language, code=code, status=status
                )

    def _as_refusal(self, error: Exception, tenant: Tenant) -> HTTPException:
        if isinstance(error, MissingTools):
            return HTTPException(501, f"This server cannot run that language. {error}")
        # A PolicyError here says that the machine did not enforce the operator's policy.
        if isinstance(error, ConfigError) and not isinstance(error, PolicyError):
            return HTTPException(400, str(error))
        if isinstance(error, Busy):
            self._shared.note_shed(tenant, error.obstacle)
            return HTTPException(504, str(error), {"Retry-After": "1"})
        is_late = isinstance(error, DeadlineExceeded)
        self._shared.note_shed(tenant, "too_slow" if is_late else "no_result")
        cause = "the machine was too slow. Try again." if is_late else str(error)
        log("no result", logging.WARNING, tenant=tenant.name, route="run_code", message=cause)
        return HTTPException(504, f"The program got no result: {cause}", {"Retry-After": "1"})


async def _end_when_client_leaves(request: Request, lease: Lease) -> None:
    await request.receive()
    lease.end("lost its client")
