"""Writes the reference, and builds the site. `make docs` runs both."""
