"""PIL's images, as raw pixels."""

from typing import Any

from PIL import Image

from codeact_proto.codec.format import CodecError

_PLAIN = (str, bytes, int, float, bool)


def take_apart(image: Any) -> tuple[str, tuple[Any, ...]] | None:
    if not isinstance(image, Image.Image):
        return None
    # A camera's JPEG may hold previews as further frames.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise CodecError("an image has several frames; send it as a File, or copy() one frame")
    pixels = image.tobytes()
    colours = image.palette and image.palette.mode
    palette = bytes(image.getpalette(colours)) if colours else b""
    info = {key: item for key, item in image.info.items() if _is_plain(item)}
    return "PIL.Image", (image.mode, *image.size, pixels, colours or "", palette, info)


def put_together(name: str, fields: tuple[Any, ...]) -> Any:
    match name, fields:
        case "PIL.Image", (
            str(mode),
            int(w),
            int(h),
            bytes(pixels),
            str(colours),
            bytes(palette),
            dict(info),
        ):
            # It is allocated before its bytes are looked at, with a pointer for each row.
            row = (w + 7) // 8 if mode == "1" else w
            if min(w, h) < 0 or max(row, 1) * max(h, 1) > max(len(pixels), 1):
                raise CodecError("an image is larger than its pixels")
            image = Image.frombytes(mode, (w, h), pixels)
            if colours:
                image.putpalette(palette, colours)
            image.info = info
            return image
    raise CodecError("an image has the wrong fields")


def _is_plain(item: object) -> bool:
    return all(type(one) in _PLAIN for one in (item if type(item) is tuple else [item]))
