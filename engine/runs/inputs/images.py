"""Image files, alone or in a folder."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clearance.errors import InputError
from clearance.runs.inputs.stored import Array

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
MAX_PIXELS = 2**24


def is_image(start: bytes) -> bool:
    return start.startswith((b"\x89PNG", b"\xff\xd8\xff")) or (start[:2] == b"BM" and start[6:10] == bytes(4))


def image_names(folder: Path) -> list[str]:
    """The images in and below a folder, as paths from it, in natural order: 2.png comes before 10.png."""

    def order(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", name.lower())
        return [int(part) if position % 2 else part for position, part in enumerate(parts)], name

    depth = len(folder.parts)
    found = ("/".join(path.parts[depth:]) for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    if not (names := [name for name in found if "/." not in f"/{name}"]):
        raise InputError(f"{folder}: this folder holds no PNG or JPEG image; give the file of inputs itself")
    return sorted(names, key=order)


def read_images(paths: list[Path], size: int) -> Iterator[Array]:
    """Each image as rows, columns and as many channels as make `size` values."""
    first = None
    for path in paths:
        with _opened(path) as image:
            pixels = _pixels(image, size)
            first = pixels if first is None else first
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise InputError(f"its size or bit depth differs from that of {paths[0].name}; convert it")
        yield pixels


def common_shape(paths: Iterable[Path]) -> tuple[int, int, int]:
    """Channels, rows and columns, with one channel if every image is grey."""
    for path in paths:
        with _opened(path) as image:
            if _has_colour(np.asarray(image.convert("RGB"))):
                return 3, image.height, image.width
    return 1, image.height, image.width


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The image, turned upright. Whatever goes wrong inside is reported with its name."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels; resize it")
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot read the image ({error}); save it again as PNG") from None


def _pixels(image: Image.Image, size: int) -> Array:
    channels = size / (image.width * image.height)
    if channels not in (1, 3, 4):
        raise InputError(f"it is {image.width}x{image.height}, but the model takes {size:,} values; resize it")
    if image.mode == "I;16" or (image.mode == "L" and channels < 4 and not image.has_transparency_data):
        return np.asarray(image)[..., None].repeat(int(channels), axis=2)
    pixels = np.asarray(image.convert("RGBA"))
    if channels < 4 and (pixels[..., 3] < 255).any():
        raise InputError("it has transparent pixels, which the model cannot see; put it on a background")
    if channels == 1 and _has_colour(pixels):
        raise InputError("it is in colour, but the model takes one channel; convert it to grey")
    return pixels[..., : int(channels)]


def _has_colour(pixels: Array) -> bool:
    return bool((pixels[..., 1:3] != pixels[..., :1]).any())
