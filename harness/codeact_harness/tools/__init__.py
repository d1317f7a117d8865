"""Host functions that a model may call, wherever they come from."""
