"""Small images for one test."""

import dataclasses
import io
import secrets

from codeact_harness.executors.container.engine import connect
from tests.support.executors import CONTAINER

SLIM = dataclasses.replace(CONTAINER, variant="slim")
# Libraries that the default image lacks, in one image for all the tests that need them.
WITH_MORE = dataclasses.replace(
    CONTAINER,
    packages=[
        "aiohttp==3.14.5",
        "altair==6.4.0",
        "bokeh==3.10.2",
        "ipykernel==7.4.0",
        "plotly==7.3.0",
    ],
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
