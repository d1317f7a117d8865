"""The agents, each with its loop."""
