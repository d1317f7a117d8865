"""Thin layers that give other frameworks a Sandbox. None imports its framework until it is used."""
