"""Between steps the worker parks a copy of itself, which takes over if the next step kills it."""
