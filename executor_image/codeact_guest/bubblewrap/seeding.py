"""Keeps forks from drawing the same random numbers. A generator with a seed is meant to repeat."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from typing import Any

# `random` sees to its global generator itself.
_GLOBAL = ("numpy.random", "torch")
_of_python: dict[int, Any] = {}
_of_numpy: list[Any] = []


@contextlib.contextmanager
def noting_generators() -> Iterator[None]:
    """Note those that are made without a seed, as some libraries keep one of their own."""
    with _noting_pythons(), _noting_numpys():
        yield


def reseed() -> None:
    for generator in filter(None, _of_python.values()):
        generator.seed()
    for generator in _of_numpy:
        generator.__setstate__(type(generator)().__getstate__())
    for name in _GLOBAL:
        if module := sys.modules.get(name):
            module.seed()


@contextlib.contextmanager
def _noting_pythons() -> Iterator[None]:
    kind: Any = importlib.import_module("random").Random
    real = kind.seed

    def seed(generator: Any, a: object = None, *args: Any, **kwargs: Any) -> None:
        real(generator, a, *args, **kwargs)
        _of_python[id(generator)] = generator if a is None else None

    kind.seed = seed
    try:
        yield
    finally:
        kind.seed = real


@contextlib.contextmanager
def _noting_numpys() -> Iterator[None]:
    """Its classes cannot be patched. But it draws a missing seed from `secrets`, and keeps it."""
    secrets: Any = importlib.import_module("secrets")
    real, drawn = secrets.randbits, list[int]()

    def randbits(k: int) -> int:
        bits: int = real(k)
        if secrets.randbits is randbits:  # whoever imported this one by name goes on calling it
            drawn.append(bits)
        return bits

    secrets.randbits = randbits
    try:
        yield
    finally:
        secrets.randbits = real
    numpys: Any = sys.modules.get("numpy.random")
    for one in gc.get_objects() if numpys else ():
        if issubclass(type(one), numpys.BitGenerator):
            seed = getattr(one._seed_seq, "entropy", None)
            is_global = one is numpys.mtrand._rand._bit_generator
            if isinstance(seed, int) and seed in drawn and not is_global:
                _of_numpy.append(one)
