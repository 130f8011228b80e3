"""Cut a big image into overlapping tiles."""

import math

import numpy as np

OVERLAP = 0.25  # at least, as a fraction of a tile's side


def tile_windows(size: tuple[int, int], tile: int) -> np.ndarray:
    """[tiles, 4] xyxy, spread evenly from edge to edge. An image that fits one tile is that tile."""
    height, width = size
    windows = []
    for top in _starts(height, tile):
        for left in _starts(width, tile):
            windows.append((left, top, min(left + tile, width), min(top + tile, height)))
    return np.array(windows)


def _starts(side: int, tile: int) -> list[int]:
    last = max(side - tile, 0)
    count = math.ceil(last / (tile * (1 - OVERLAP))) + 1
    return np.linspace(0, last, count).round().astype(int).tolist()
