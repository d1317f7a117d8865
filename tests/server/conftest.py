import pytest

from tests.support.executors import quickest_linux
from tests.support.server import InProcess


@pytest.fixture(scope="module")
def server():
    """One with the default settings, that tests share."""
    with InProcess(quickest_linux()) as running:
        yield running
