"""What carries out a loop's requests."""
