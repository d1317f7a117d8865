"""Notes how each module stands after its import, so that a snapshot can tell what has changed."""
