"""What a guest asks of Linux: limits, /proc, filters and special descriptors."""
