"""Keeps the forks of a warm parent from drawing the same random numbers."""

import sys
from typing import Any

from codeact_guest.kernel.settings import seeds

_unseeded: list[Any] = []


def note_generators() -> None:
    """In the parent, once it has imported all: a search in each fork would touch every page."""
    _unseeded[:] = seeds.unseeded()


def reseed() -> None:
    seeds.reseed(_unseeded)
    torch = sys.modules.get("torch")
    if torch:
        torch.seed()
