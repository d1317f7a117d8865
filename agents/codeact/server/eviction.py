"""Which sandboxes must go when the machine is full. No I/O."""

from collections.abc import Collection, Mapping
from typing import TypeVar

Sandbox = TypeVar("Sandbox")
# For each tenant's name, what each of its sandboxes uses of one resource.
Uses = Mapping[str, Mapping[Sandbox, int]]


def to_free(uses: Uses[Sandbox], shortfall: int) -> list[Sandbox]:
    """Until the shortfall is covered: the largest sandbox of the tenant that then uses most.

    If all of them could not cover it, something else has filled the machine, and none is ended.
    """
    totals = {tenant: sum(own.values()) for tenant, own in uses.items()}
    by_size = {tenant: sorted(own, key=own.__getitem__) for tenant, own in uses.items()}
    victims = []
    while 0 < shortfall <= sum(totals.values()):
        tenant = max(totals, key=totals.__getitem__)
        victim = by_size[tenant].pop()
        victims.append(victim)
        totals[tenant] -= uses[tenant][victim]
        shortfall -= uses[tenant][victim]
    return victims


def for_fairness(uses: Uses[Sandbox], waiting: Collection[str], spare: int) -> list[Sandbox]:
    """One sandbox, if its tenant has over an equal share while one that waits has under half.

    The gap between the two keeps tenants from ending each other's sandboxes in turn.
    """
    totals = {tenant: sum(own.values()) for tenant, own in uses.items()}
    contenders = {tenant for tenant, total in totals.items() if total} | set(waiting)
    share = (sum(totals.values()) + spare) / len(contenders)
    is_starved = any(totals.get(tenant, 0) < share / 2 for tenant in waiting)
    if is_starved and max(totals.values(), default=0) > share:
        return to_free(uses, 1)
    return []
