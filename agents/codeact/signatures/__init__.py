"""An agent's inputs and outputs."""
