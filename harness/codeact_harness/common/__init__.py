"""Plumbing that knows nothing of guests."""
