"""The protocol with one guest."""
