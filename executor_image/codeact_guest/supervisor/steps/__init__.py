"""The worker that runs steps: its processes, its checkpoint, its memory and its output."""
