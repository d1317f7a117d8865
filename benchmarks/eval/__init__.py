"""Scores the agents on tasks with computed answers, with a real model."""
