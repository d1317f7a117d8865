"""What the supervisor asks of Linux: limits, /proc, filters and special descriptors."""
