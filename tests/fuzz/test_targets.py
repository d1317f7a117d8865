"""Keeps the fuzzer's targets in working order, with a few seeded mutations of each."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_accepted(name):
    """Or its mutations would never get past the first check."""
    target, _, seeds = TARGETS[name]
    for seed in seeds:
        target(seed)


@pytest.mark.filterwarnings("ignore")  # pandas and numpy remark on odd comparisons
@pytest.mark.parametrize("name", TARGETS)
@given(data=st.data())
def test_only_the_allowed_exception_escapes(name, data):
    target, allowed, seeds = TARGETS[name]
    seed = data.draw(st.sampled_from(seeds))
    cut = data.draw(st.integers(0, len(seed)))
    with contextlib.suppress(allowed):
        target(
            seed[:cut]
            + data.draw(st.binary(max_size=3))
            + seed[cut + data.draw(st.integers(0, 3)) :]
        )
