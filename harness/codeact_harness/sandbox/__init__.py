"""A Python session in a guest, with the host's tools and under a policy."""
