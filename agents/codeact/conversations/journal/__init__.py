"""The tool calls of a stored conversation: written down, paused for approval, and replayed."""
