"""Runs as JSON Lines: writing, loading, reporting and replaying them."""
