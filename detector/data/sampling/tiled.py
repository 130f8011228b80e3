"""A split as its tiles. They are then images like any other, to the cache, the mosaic and a teacher."""

from dataclasses import replace

import numpy as np

from detector.data.records import Images, Objects, Split, texts
from detector.data.sampling.augment import still_shown
from detector.ops.boxes import xywh_to_xyxy
from detector.preprocess.tiles import tile_windows


def cut_images(images: Images, tile: int, also_whole: np.ndarray | None = None) -> tuple[Images, np.ndarray]:
    """The tiles, and the image that each is from. A tile of a video's frames is a video of its own."""
    windows = [tile_windows(size, tile) for size in images.sizes.tolist()]
    for position in np.flatnonzero(also_whole) if also_whole is not None else ():
        windows[position] = np.vstack([windows[position], [0, 0, *images.sizes[position, ::-1]]])
    sources, xyxy = np.repeat(np.arange(len(windows)), [len(own) for own in windows]), np.concatenate(windows)
    tiles = images.take(sources)
    videos = texts([video and f"{video} {window}" for video, window in zip(tiles.videos, xyxy.tolist(), strict=True)])
    return replace(tiles, windows=xyxy, sizes=(xyxy[:, 2:] - xyxy[:, :2])[:, ::-1], videos=videos), sources


def cut_split(split: Split, tile: int) -> Split:
    """Prediction finds objects larger than a tile on the whole image, so images that have one are also kept whole."""
    usable = split.objects.take(split.objects.usable)
    has_large = np.isin(np.arange(len(split)), usable.images[usable.xywh[:, 2:].max(1) > 0.75 * tile])
    images, sources = cut_images(split.images, tile, has_large & (split.images.sizes.max(1) > tile))
    parts = []
    for position, (source, window) in enumerate(zip(sources.tolist(), images.windows, strict=True)):
        objects = usable.of(source)
        whole = xywh_to_xyxy(objects.xywh).clip(0, np.tile(split.images.sizes[source, ::-1], 2))
        cropped = whole.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        xywh = np.hstack([cropped[:, :2] - window[:2], cropped[:, 2:] - cropped[:, :2]])
        parts.append(
            replace(objects, images=objects.images * 0 + position, xywh=xywh).take(still_shown(cropped, whole))
        )
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return replace(split, images=images, objects=Objects(*map(np.concatenate, columns)))
