"""The only way out: an HTTP proxy on the host, reached through the guest's one channel."""
