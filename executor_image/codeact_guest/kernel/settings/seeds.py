"""Tells the random generators that were given a seed from those that were not.

Two forks must draw different numbers, but a generator with a seed is meant to repeat.
"""

import gc
import sys
import weakref
from collections import deque
from typing import Any

_of_python: "weakref.WeakSet[Any]" = weakref.WeakSet()
# numpy's classes cannot be patched. But each generator keeps the entropy that was drawn for it.
_drawn_by_numpy: deque[int] = deque(maxlen=1000)


def watch_python(random: Any) -> None:
    real_seed = random.Random.seed
    real_setstate = random.Random.setstate

    def seed(self: Any, a: object = None, version: int = 2) -> None:
        real_seed(self, a, version)
        _note(self, is_seeded=a is not None)

    def setstate(self: Any, state: object) -> None:
        real_setstate(self, state)
        _note(self, is_seeded=True)

    for method, real in ((seed, real_seed), (setstate, real_setstate)):
        method.__doc__ = real.__doc__
        method.__module__ = real.__module__
        method.__qualname__ = real.__qualname__
        setattr(random.Random, method.__name__, method)
        setattr(random, method.__name__, getattr(random._inst, method.__name__))
    _note(random._inst, is_seeded=False)


def watch_numpy(bit_generator: Any) -> None:
    real = bit_generator.randbits

    def randbits(k: int) -> int:
        entropy: int = real(k)
        _drawn_by_numpy.append(entropy)
        return entropy

    bit_generator.randbits = randbits


def unseeded() -> list[Any]:
    """All such generators of this process. With numpy, it walks over all objects."""
    generators = list(_of_python)
    numpys = sys.modules.get("numpy.random")
    if numpys:
        drawn = set(_drawn_by_numpy)
        for value in gc.get_objects():
            if issubclass(type(value), numpys.BitGenerator) and _entropy_of(value) in drawn:
                generators.append(value)
    return generators


def reseed(generators: list[Any]) -> None:
    for generator in generators:
        if generator in _of_python:
            generator.seed()
        else:
            generator.__init__()  # Setting its state would leave the seed that `spawn` uses.


def is_unseeded(generator: Any) -> bool:
    """For one of Python's."""
    return type(generator).__hash__ is not None and generator in _of_python


def mark_unseeded(generator: Any) -> None:
    """One of Python's has been given the state of one that had no seed."""
    _note(generator, is_seeded=False)


def describe() -> tuple[bool, bool, list[int]]:
    """What a new guest must be told, beside the states of the two global generators."""
    random = sys.modules.get("random")
    numpys = _global_of_numpy()
    is_numpy_unseeded = numpys is None or _entropy_of(numpys) in _drawn_by_numpy
    return random is None or is_unseeded(random._inst), is_numpy_unseeded, list(_drawn_by_numpy)


def take_over(description: tuple[bool, bool, list[int]]) -> None:
    """Call it once those states have been set."""
    is_python_unseeded, is_numpy_unseeded, drawn = description
    random = sys.modules.get("random")
    if random and is_python_unseeded:
        mark_unseeded(random._inst)
    numpys = _global_of_numpy()
    own_entropy = _entropy_of(numpys) or 0
    _drawn_by_numpy.extend(drawn)
    while own_entropy in _drawn_by_numpy:
        _drawn_by_numpy.remove(own_entropy)
    if own_entropy and is_numpy_unseeded:
        _drawn_by_numpy.append(own_entropy)


def _note(generator: Any, *, is_seeded: bool) -> None:
    if type(generator).__hash__ is None:
        return
    if is_seeded:
        _of_python.discard(generator)
    else:
        _of_python.add(generator)


def _global_of_numpy() -> Any:
    mtrand = sys.modules.get("numpy.random.mtrand")
    return mtrand._rand._bit_generator if mtrand else None


def _entropy_of(bit_generator: Any) -> int | None:
    entropy = getattr(getattr(bit_generator, "_seed_seq", None), "entropy", None)
    return entropy if type(entropy) is int else None
