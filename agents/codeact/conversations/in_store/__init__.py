"""A conversation that has a store: its calls, and what this process holds of it."""
