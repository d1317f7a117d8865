"""Files between the host and a guest: single transfers, write-back and undo."""
