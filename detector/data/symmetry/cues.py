"""What a network could tell classes apart by, as one vector for each box and cue."""

from enum import Enum

import numpy as np

from detector.data.symmetry.crops import SIDE, Crops

UNIT = 1024  # Cues are whole numbers of 1 / UNIT, so that their distances are exact in any BLAS.
NOISE = 4  # grey levels a pixel. A crop with less contrast than this is not stretched to look like a pattern.
HANDED = 0.02  # a product of moments that is clearly not 0


class Transform(Enum):
    """Each is named for its setting."""

    FLIP = "a left-right flip"
    FLIPUD = "an up-down flip"
    ROTATE90 = "a quarter turn"


def transformed(crops: Crops, transform: Transform) -> Crops:
    """As in the sampler, a quarter turn is a mirroring and then a transposition."""
    axis = 0 if transform is Transform.FLIP else 1
    signs = np.where(np.arange(2) == axis, -1, 1)
    crops = crops._replace(
        objects=np.flip(crops.objects, 2 - axis),
        surroundings=np.flip(crops.surroundings, 2 - axis),
        centres=crops.centres * signs,
        offsets=crops.offsets * signs,
    )
    if transform is not Transform.ROTATE90:
        return crops
    return crops._replace(
        objects=crops.objects.swapaxes(1, 2),
        surroundings=crops.surroundings.swapaxes(1, 2),
        centres=crops.centres[:, ::-1],
        offsets=crops.offsets[:, ::-1],
        sides=crops.sides[:, ::-1],
    )


def describe(crops: Crops) -> dict[str, np.ndarray]:
    """By cue, [boxes, features]."""
    cues = {
        "surroundings": _pattern(crops.surroundings),
        "handedness": _handedness(crops),
        "colour": _pooled(crops.objects, 1) / 255,
        "size": np.log(crops.sides),
        "position": crops.centres,
        "arrangement": crops.offsets,
    }
    return {"look": look(crops)} | {name: np.round(features * UNIT) for name, features in cues.items()}


def look(crops: Crops, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
    """Of each object, once its crop has moved by `shift` pixels in x and y."""
    columns, rows = ((np.arange(SIDE) - step).clip(0, SIDE - 1) for step in shift)
    widths, heights = crops.sides.T
    aspects = (widths - heights) / (widths + heights)
    return np.round(np.column_stack([_pattern(crops.objects[:, rows][:, :, columns]), aspects]) * UNIT)


def _pattern(pictures: np.ndarray) -> np.ndarray:
    """Of length 1: a coarse picture, and how strong the edges of four directions are in each part of it."""
    values = pictures.astype(np.float32)
    shades = _pooled(values - values.mean((1, 2), keepdims=True), 8)
    padded = np.pad(values, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    dx = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    dy = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    slopes = dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5
    strengths = np.stack([np.abs(slope).sum(3) for slope in slopes], axis=3)
    edges = _pooled(strengths - strengths.mean(3, keepdims=True), 4)
    return np.hstack([_normalised(shades), _normalised(edges)]) / 2**0.5


def _handedness(crops: Crops) -> np.ndarray:
    """Of an object that may lie at any angle, as a part on a belt does.

    These are the products of complex moments that no rotation changes (Flusser, 2000). A mirror negates their
    imaginary parts.
    """
    values = crops.objects.astype(np.float64)
    background = np.median(values[:, [0, 0, -1, -1], [0, -1, 0, -1]], axis=1)
    mass = ((values - background[:, None, None]) ** 2).sum(3) + 1
    mass /= mass.sum((1, 2), keepdims=True)
    widths, heights = crops.sides.T[..., None, None]
    points = widths * np.arange(SIDE) + 1j * heights * np.arange(SIDE)[:, None]
    points -= (mass * points).sum((1, 2), keepdims=True)
    points /= np.sqrt((mass * abs(points) ** 2).sum((1, 2), keepdims=True))
    c20, c21, c30, c31, c40, c41 = (
        (mass * points**p * points.conj() ** q).sum((1, 2)) for p, q in ((2, 0), (2, 1), (3, 0), (3, 1), (4, 0), (4, 1))
    )
    products = c21**2 * c20.conj(), c30 * (c21 * c20).conj(), c31 * c20.conj(), c40 * c20.conj() ** 2, c41 * c30.conj()
    return np.tanh(np.column_stack(products).imag / HANDED)


def _pooled(pictures: np.ndarray, cells: int) -> np.ndarray:
    count, side, _, channels = pictures.shape
    blocks = pictures.reshape(count, cells, side // cells, cells, side // cells, channels)
    return blocks.mean((2, 4), dtype=np.float64).reshape(count, cells * cells * channels)


def _normalised(features: np.ndarray) -> np.ndarray:
    return features / np.sqrt((features**2 + NOISE**2).sum(1, keepdims=True))
