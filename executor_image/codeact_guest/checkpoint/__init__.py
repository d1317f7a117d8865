"""Between steps the worker forks a checkpoint, which takes over if the next step kills it."""
