"""All that goes to or comes from a model."""
