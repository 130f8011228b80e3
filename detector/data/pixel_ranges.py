"""The pixel range that a split's images and labels call for."""

import numpy as np

from detector.config.card import PixelRange
from detector.data.records import Split
from detector.media.images import read_deep_values
from detector.ops.boxes import xywh_to_xyxy
from detector.preprocess.pixel_range import choose_pixel_range, measure_content

_SAMPLE = 32  # images that are decoded again


def pixel_range_of(split: Split) -> PixelRange:
    """The labels tell a small bright object, which the range must hold, from a sensor's hot spot."""
    images = split.images
    deep = np.flatnonzero(images.extents[:, 1] > images.extents[:, 0])
    labelled = np.intersect1d(deep, split.objects.images)
    by_content = labelled[np.argsort(images.digests[labelled], kind="stable")]  # names and order play no part
    contents = []
    for position in by_content[:_SAMPLE]:
        values = read_deep_values(images.files[position], images.apply_exif[position])
        contents.append(measure_content(values, xywh_to_xyxy(split.objects.of(position).xywh)))
    return choose_pixel_range(images.extents, contents)
