"""What the supervisor serves without the worker: files, the proxy's port and stdin."""
