"""One call of `run`: its inputs, its exchange with the guest, its tool calls and its result."""
