"""One call of `exec`: its request, its exchange with the guest, and its result."""
