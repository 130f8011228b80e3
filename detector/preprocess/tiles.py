"""Cut a big image into overlapping tiles."""

import math

import numpy as np

OVERLAP = 0.25  # at least, as a share of a tile's side


def tile_windows(size: tuple[int, int], tile: int) -> np.ndarray:
    """[tiles, 4] xyxy, spread evenly from edge to edge. An image that fits one tile is that tile."""
    starts = []
    for side in size:
        count = math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP))) + 1
        starts.append(np.linspace(0, max(side - tile, 0), count).round().astype(int))
    return np.array([(x, y, min(x + tile, size[1]), min(y + tile, size[0])) for y in starts[0] for x in starts[1]])
