"""Which of a step's images a model can be shown. A provider refuses a whole request for one."""

import struct
from typing import Any, NamedTuple

from codeact_harness.common import data_url
from codeact_harness.results import Artifact, StepResult

_MAGIC = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}
_MAX_IMAGES = 4
# Anthropic's limit, which is the lowest.
_MAX_SIDE = 8000
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Shown(NamedTuple):
    """Parts of a chat message, and what the model is told of those that are left out."""

    parts: tuple[dict[str, Any], ...] = ()
    remark: str = ""


def real_images(result: StepResult) -> list[Artifact]:
    return [one for one in result.artifacts if one.data.startswith(_MAGIC.get(one.mime, ()))]


def shown(result: StepResult | None) -> Shown:
    real = real_images(result) if result else []
    fitting = [image for image in real if 0 < max(_size(image)) <= _MAX_SIDE][:_MAX_IMAGES]
    urls = (data_url(image.mime, image.data) for image in fitting)
    remark = (
        f"\n[{len(real) - len(fitting)} not shown to you: you see {_MAX_IMAGES} images a step, of "
        f"at most {_MAX_SIDE} pixels a side]"
    )
    parts = tuple({"type": "image_url", "image_url": {"url": url}} for url in urls)
    return Shown(parts, remark * (len(fitting) < len(real)))


def _size(image: Artifact) -> tuple[int, ...]:
    """From its header alone. Nothing of a guest's is decoded."""
    data, at = image.data, 2
    if image.mime == "image/png":
        return struct.unpack(">II", data[16:24]) if data[12:16] == b"IHDR" and data[24:] else (0,)
    while data[at : at + 1] == b"\xff" and len(data) >= at + 9:
        if data[at + 1] in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5)
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return (0,)
