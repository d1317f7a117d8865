"""What a notebook has and plain Python lacks: displays, magics and shell lines."""
