"""Tools that are scripts, and run in a sandbox."""
