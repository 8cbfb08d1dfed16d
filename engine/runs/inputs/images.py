"""Image files, alone or in a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clearance.errors import InputError
from clearance.runs.inputs.stored import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
MAX_PIXELS = 2**24


def is_image(start: bytes) -> bool:
    return start.startswith((b"\x89PNG", b"\xff\xd8\xff")) or (start[:2] == b"BM" and start[6:10] == bytes(4))


def image_files(folder: Path) -> list[Path]:
    """The images in and below a folder, in natural order: 2.png comes before 10.png."""

    def order(path: Path) -> tuple[list[str | int], Path]:
        parts = re.split(r"([0-9]+)", path.relative_to(folder).as_posix().lower())
        return [int(part) if position % 2 else part for position, part in enumerate(parts)], path

    paths = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"{folder}: this folder holds no PNG or JPEG image; give the file of inputs itself")
    return sorted(paths, key=order)


def read_images(paths: list[Path], size: int) -> Iterator[Array]:
    """Each image as rows, columns and as many channels as make `size` values."""
    first = None
    for path in paths:
        try:
            pixels = _read(path, size)
            first = pixels if first is None else first
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise InputError(f"its size or bit depth differs from that of {paths[0].name}; convert it")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        yield pixels


def _read(path: Path, size: int) -> Array:
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP")) as file:
            width, height = file.size
            if width * height > MAX_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels; resize it")
            channels = size / (width * height)
            if channels not in (1, 3, 4):
                raise InputError(f"it is {width}x{height}, but the model takes {size:,} values; resize it")
            image = ImageOps.exif_transpose(file)
            if image.mode == "I;16":
                return np.dstack([np.asarray(image)] * int(channels))
            pixels = np.asarray(image.convert("RGBA"))
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image ({error}); save it again as PNG") from None
    if channels < 4 and (pixels[..., 3] < 255).any():
        raise InputError("it has transparent pixels, which the model cannot see; put it on a background")
    if channels == 1 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise InputError("it is in colour, but the model takes one channel; convert it to grey")
    return pixels[..., : int(channels)]
