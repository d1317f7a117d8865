"""Selects the code and the outputs in a model's reply."""
