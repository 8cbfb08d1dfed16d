"""The transforms by other means: colorsys and scipy.ndimage. Images are channels, rows and columns."""

import colorsys

import numpy as np
from scipy import ndimage


def transformed(name, image, values, fill=0.0):
    """`values` are the parameters in the order of a record's. Levels run from 0 to 1."""
    image, fills = np.asarray(image, float), np.broadcast_to(fill, len(image))
    if name in ("brightness", "contrast", "brightness-contrast"):
        given = dict(zip(name.split("-"), values, strict=True))
        return np.clip((1 + given.get("contrast", 0)) * image + given.get("brightness", 0), 0, 1)
    if name == "occlusion":
        side, row, column = map(int, values)
        result = image.copy()
        result[:, row : row + side, column : column + side] = fills[:, None, None]
        return result
    if name in ("rotation", "translation"):
        return np.array([_moved(name, *pair, values) for pair in zip(image, fills, strict=True)])
    pixels = [_recoloured(name, pixel, values[0]) for pixel in image.reshape(3, -1).T.tolist()]
    return np.transpose(pixels).reshape(image.shape)


def _moved(name, plane, fill, values):
    if name == "rotation":
        return ndimage.rotate(plane, values[0], reshape=False, order=1, mode="grid-constant", cval=fill)
    return ndimage.shift(plane, list(values)[::-1], order=0, mode="grid-constant", cval=fill)


def _recoloured(name, pixel, change):
    hue, lightness, saturation = colorsys.rgb_to_hls(*pixel)
    if name == "hue":
        hue += change / 6
    elif name == "lightness":
        lightness = min(max(lightness + change, 0), 1)
    elif saturation > 0:
        saturation = min(max(saturation + change, 0), 1)
    return colorsys.hls_to_rgb(hue, lightness, saturation)
