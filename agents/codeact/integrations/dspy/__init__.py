"""The sandbox as DSPy's interpreter."""
