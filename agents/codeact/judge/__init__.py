"""Judges untrusted programs against cases, for training and evaluation."""
