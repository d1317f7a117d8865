"""Which images a model can be shown. A provider refuses a whole request for one."""

import contextlib
import io
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from codeact.prompting.previews import is_image
from codeact_harness.common import data_url
from codeact_harness.file import File
from codeact_harness.results import MAGIC, Artifact, StepResult

CANNOT_SEE = "\n[You cannot see images. Compute what you need to know of them.]"

_PICTURES = {
    f"image/{kind.lower()}": kind for kind in ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
}
_MAX_IMAGES = 4
MAX_INPUTS = 8
# Anthropic's limit, which is the lowest.
_MAX_SIDE = 8000
# They go with every request.
_MAX_INPUT_SIZE = 1 << 20
# Providers scale a larger one down themselves.
_USEFUL_SIDE = 1568
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Shown(NamedTuple):
    """Parts of a chat message, and what the model is told of those that are left out."""

    parts: tuple[dict[str, Any], ...] = ()
    remark: str = ""


def real_images(result: StepResult) -> list[Artifact]:
    return [one for one in result.artifacts if one.is_picture]


def shown(result: StepResult | None) -> Shown:
    real = real_images(result) if result else []
    fitting = [image for image in real if _fits(image)][:_MAX_IMAGES]
    remark = (
        f"\n[{len(real) - len(fitting)} not shown to you: you see {_MAX_IMAGES} images a step, of "
        f"at most {_MAX_SIDE} pixels a side]"
    )
    return Shown(_parts(fitting), remark if len(fitting) < len(real) else "")


def pictures(media: Iterable[Any]) -> list[Any]:
    """Those of the inputs' files and images that could be looked at."""
    return [one for one in media if is_image(one) or one.mime in _PICTURES]


def of_inputs(given: Sequence[Any]) -> Shown:
    """Only the user's own images are decoded here."""
    found = [(one, _as_sent(one)) for one in given[:MAX_INPUTS]]
    sent = [(one, image) for one, image in found if image]
    names = ", ".join(one.name if isinstance(one, File) else "a PIL image" for one, _ in sent)
    remark = f"\n\nThe images attached are, in the inputs' order: {names}." if sent else ""
    if missing := len(given) - len(sent):
        remark += f"\n[{missing} of the input images are not shown to you.]"
    return Shown(_parts(image for _, image in sent), remark)


def _as_sent(picture: Any) -> Artifact | None:
    if isinstance(picture, File) and picture.size <= _MAX_INPUT_SIZE:
        data = picture.data
        for mime, magic in MAGIC.items():
            image = Artifact(mime, data)
            if data.startswith(magic) and _fits(image):
                return image
    with contextlib.suppress(Exception):  # without pillow, or for a file that is no image
        return _scaled(picture)
    return None


def _scaled(picture: Any) -> Artifact | None:
    from PIL import Image, ImageOps

    if isinstance(picture, File):
        picture = Image.open(io.BytesIO(picture.data), formats=list(_PICTURES.values()))
    image: Any = ImageOps.exif_transpose(picture)
    if image.mode[0] in "IF":  # more than 8 bits, which converting would clip to white
        image = image if image.mode == "F" else image.convert("I").convert("F")
        low, high = image.getextrema()
        image = image.point(lambda value: (value - low) * 255 / (high - low or 1) + 0.5)
    image = image.convert("RGBA")
    image.thumbnail((_USEFUL_SIDE, _USEFUL_SIDE))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    for kind, options in (("png", {}), ("jpeg", {"quality": 85}), ("jpeg", {"quality": 40})):
        buffer = io.BytesIO()
        image.save(buffer, kind, **options)
        if buffer.tell() <= _MAX_INPUT_SIZE:
            return Artifact(f"image/{kind}", buffer.getvalue())
    return None


def _parts(images: Iterable[Artifact]) -> tuple[dict[str, Any], ...]:
    urls = (data_url(image.mime, image.data) for image in images)
    return tuple({"type": "image_url", "image_url": {"url": url}} for url in urls)


def _fits(image: Artifact) -> bool:
    return 0 < max(_size(image)) <= _MAX_SIDE


def _size(image: Artifact) -> tuple[int, ...]:
    """From its header alone. Nothing of a guest's is decoded."""
    data = image.data
    at = 2
    if image.mime == "image/png":
        return struct.unpack(">II", data[16:24]) if data[12:16] == b"IHDR" and data[24:] else (0,)
    while data[at : at + 1] == b"\xff" and len(data) >= at + 9:
        if data[at + 1] in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5)
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return (0,)
