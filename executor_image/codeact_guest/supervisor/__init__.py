"""PID 1 of a container: serves gRPC on stdin and stdout, and keeps a worker running."""
