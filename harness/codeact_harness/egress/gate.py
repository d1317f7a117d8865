"""One sandbox's network rules and counters. Every decision is made and recorded here."""

import functools
import ssl
from typing import Any

from codeact_harness.audit import Audit
from codeact_harness.common import format_size, off_loop, trust
from codeact_harness.egress import upstream
from codeact_harness.notes import Notes
from codeact_harness.policy import Policy
from codeact_harness.policy.addresses import Target
from codeact_harness.policy.allowlist import Allowlist, Refusal
from codeact_harness.policy.credentials import Credentials


class Gate:
    """Shared by all of a sandbox's connections and guests, so no new one resets the budget."""

    def __init__(self, policy: Policy, audit: Audit, notes: Notes) -> None:
        self.policy = policy
        self._allowlist = Allowlist(policy.allow_hosts)
        self._audit = audit
        self._notes = notes
        self._proxies = upstream.company_proxies()
        logins = [value.decode() for proxy in self._proxies.values() for _, value in proxy.headers]
        self.credentials = Credentials(policy.credentials, also_masked=logins)
        self._trusted = trust.extra_authorities()
        self.traffic = 0
        # The guest trusts what the host does, or it could not work behind a company's proxy.
        self.guest_authorities = self._trusted
        if policy.credentials:
            from codeact_harness.egress.authority import impersonate

            ca, self.server_context = impersonate(self.credentials.hosts, policy.lifetime)
            self.guest_authorities += ca

    @functools.cached_property
    def client_context(self) -> ssl.SSLContext:
        return trust.client_context(self._trusted)

    async def route(self, target: Target, scheme: str) -> upstream.Route:
        """Match the name, resolve it and classify its addresses, or raise Refusal."""
        self._allowlist.check_target(target)
        self.spend(0)
        return await off_loop(lambda: self._resolve(target, scheme))

    def _resolve(self, target: Target, scheme: str) -> upstream.Route:
        addresses = self._allowlist.check_addresses(target, upstream.resolve(target))
        proxy = self._proxies.get(scheme)
        if proxy and upstream.bypasses_proxy(target, addresses):
            proxy = None
        if not addresses and not proxy:
            raise Refusal("unreachable", f"{target.host} does not resolve", 502)
        return upstream.Route(target, addresses, proxy)

    def spend(self, size: int) -> None:
        self.traffic += size
        if self.traffic <= self.policy.max_traffic:
            return
        limit = format_size(self.policy.max_traffic)
        raise Refusal("max_traffic", f"the sandbox has used up its max_traffic of {limit}")

    async def allowed(self, target: Target, **details: Any) -> None:
        await self._audit.record(
            "network", allowed=True, reason="listed", target=str(target), **details
        )

    async def refused(self, refusal: Refusal, target: Target | None) -> None:
        where = str(target) if target else None
        await self._audit.record(
            "network",
            allowed=False,
            reason=refusal.reason,
            target=where,
            message=str(refusal),
        )
        advice = " Trying again will not help." if refusal.status == 403 else ""
        self._notes.add(f"A network request failed: {refusal}.{advice}", is_event=True)

    def withheld_credentials(self, target: Target) -> None:
        note = f"A request to {target} went without credentials, since it was not https."
        self._notes.add(note, is_event=True)
