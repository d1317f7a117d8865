"""The server's side of `Remote`."""
