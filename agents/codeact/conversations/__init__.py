"""Calls of one agent that share their messages and their sandbox."""
