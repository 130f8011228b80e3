"""A split as its tiles. They are then images like any other, to the cache, the mosaic and a teacher."""

from dataclasses import replace

import numpy as np

from detector.data.records import Images, Split, texts
from detector.data.sampling.augment import still_shown
from detector.ops.boxes import xywh_to_xyxy
from detector.preprocess.tiles import tile_windows

LARGE_FRACTION = 0.75  # of a tile's side: an object that is longer may lie whole in no tile


def cut_images(images: Images, tile: int, also_whole: np.ndarray | None = None) -> tuple[Images, np.ndarray]:
    """The tiles, and the image that each is from. A tile of a video's frames is a video of its own."""
    windows_by_image = []
    for position, (height, width) in enumerate(images.sizes.tolist()):
        windows = tile_windows((height, width), tile)
        if also_whole is not None and also_whole[position]:
            windows = np.vstack([windows, [0, 0, width, height]])
        windows_by_image.append(windows)
    sources = np.repeat(np.arange(len(windows_by_image)), [len(windows) for windows in windows_by_image])
    xyxy = np.concatenate(windows_by_image)
    # What an image shows is known only of the whole, and would take much memory for each tile.
    tiles = replace(images, appearances=images.appearances[:, :0]).take(sources)
    videos = [video and f"{video} {window}" for video, window in zip(tiles.videos, xyxy.tolist(), strict=True)]
    sizes = (xyxy[:, 2:] - xyxy[:, :2])[:, ::-1]
    return replace(tiles, windows=xyxy, sizes=sizes, videos=texts(videos)), sources


def cut_split(split: Split, tile: int) -> Split:
    """Prediction finds objects larger than a tile on the whole image, so images that have one are also kept whole."""
    usable = split.objects.take(split.objects.usable)
    is_large = usable.xywh[:, 2:].max(1) > LARGE_FRACTION * tile
    has_large = np.isin(np.arange(len(split)), usable.images[is_large])
    tiles, sources = cut_images(split.images, tile, also_whole=has_large & (split.images.sizes.max(1) > tile))

    whole = xywh_to_xyxy(usable.xywh).clip(0, np.tile(split.images.sizes[usable.images, ::-1], 2))
    starts = np.searchsorted(usable.images, np.arange(len(split) + 1))
    rows_by_tile = []
    boxes_by_tile = []
    for source, window in zip(sources.tolist(), tiles.windows, strict=True):
        rows = np.arange(starts[source], starts[source + 1])
        cropped = whole[rows].clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        xywh = np.hstack([cropped[:, :2] - window[:2], cropped[:, 2:] - cropped[:, :2]])
        shown = still_shown(cropped, whole[rows])
        rows_by_tile.append(rows[shown])
        boxes_by_tile.append(xywh[shown])
    objects = replace(
        usable.take(np.concatenate(rows_by_tile)),
        images=np.repeat(np.arange(len(sources)), [len(rows) for rows in rows_by_tile]),
        xywh=np.concatenate(boxes_by_tile),
    )
    return replace(split, images=tiles, objects=objects)
