"""Small images for one test."""

import dataclasses
import io
import secrets

from codeact import Bubblewrap
from codeact_harness.executors.container.engine import connect
from tests.support import bubblewrap
from tests.support.executors import CONTAINER, ON_BUBBLEWRAP


def with_packages(*packages, slim=False):
    if ON_BUBBLEWRAP:
        return Bubblewrap(packages=[*bubblewrap.DATA * (not slim), *packages])
    return dataclasses.replace(CONTAINER, variant="slim" if slim else "data", packages=packages)


SLIM = with_packages(slim=True)
# Libraries that the default image lacks, in one image for all the tests that need them.
WITH_MORE = with_packages(
    *("aiohttp==3.14.5", "altair==6.4.0", "ipykernel==7.4.0", "plotly==7.3.0"),
    *("bokeh==3.10.2; python_version >= '3.12'", "bokeh<3.10; python_version < '3.12'"),
)


def derive(request, lines, base=None):
    """Build Dockerfile lines on top of the slim image, and remove the result after the test."""
    tag, engine = f"codeact-test:{secrets.token_hex(4)}", connect(CONTAINER.host)
    request.addfinalizer(engine.close)
    text = f"FROM {base or SLIM.build()}\n{lines}\n".encode()
    log = list(engine.build(fileobj=io.BytesIO(text), tag=tag, rm=True, network_mode="none"))
    assert b"errorDetail" not in log[-1]
    request.addfinalizer(lambda: engine.remove_image(tag, force=True))
    return tag


def remove_with_layers(engine, tag):
    own = top_layer(engine, tag)
    for image in (tag, own):
        engine.remove_image(image, force=True)


def top_layer(engine, image):
    return next(
        tag for step in engine.history(image) for tag in step["Tags"] or () if "-layer:" in tag
    )
