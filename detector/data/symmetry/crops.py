"""A bounded sample of a split's boxes, as small pictures. It is the same for any seed and on any machine."""

import os
from typing import NamedTuple

import numpy as np
from PIL import Image

from detector.data.records import Images, Objects, Split, texts
from detector.ops.ranks import ranks

SIDE = 16  # of a crop, in pixels
GROWTHS = 1.3, 2.5  # of a box, for the crop of its object and for that of its surroundings
BOXES_PER_CLASS = 48
MAX_BOXES = 2400
MAX_IMAGES = 1500
MAX_DECODING = 150e6  # in the units of `_decoding_cost`: about three seconds
FILE_COST = 1e5  # of opening a file and cutting it up, however small it is
BOXES_PER_TURN = 4  # so that where the limits leave too little for every class, some get enough to judge
SCENE_FRAMES = 100  # of a video, that count as one scene
FEWEST_UNFLIPPED = 8  # boxes, with which a class can do without the pictures that have flipped copies


class Crops(NamedTuple):
    """One row for each box."""

    labels: np.ndarray
    scenes: np.ndarray  # boxes of one picture, of its copies or of nearby frames share a number
    objects: np.ndarray  # [boxes, SIDE, SIDE, 3], uint8 RGB
    surroundings: np.ndarray  # likewise
    centres: np.ndarray  # [boxes, 2]: x and y from the image's middle, in fractions of its sides
    offsets: np.ndarray  # [boxes, 2]: x and y from the mean of its image's boxes, in units of its own size
    sides: np.ndarray  # [boxes, 2]: width and height, in fractions of the image's longer side
    pixels: np.ndarray  # of its own longer side


def sample_crops(split: Split) -> Crops:
    """Every class gets an equal part of the sample, so a rare one is reached however large the split is."""
    images = split.images
    boxes = split.objects.take(split.objects.usable)
    rows = _affordable(images, boxes, _candidates(images, boxes))
    chosen = boxes.take(rows)
    pictures = _cut_out(images, chosen)

    image_sides = images.sizes[chosen.images, ::-1]
    centres = _centres(chosen)
    image_means = np.array([_centres(boxes.of(image)).mean(0) for image in chosen.images]).reshape(-1, 2)
    return Crops(
        labels=chosen.labels,
        scenes=_scenes(images.take(chosen.images)),
        objects=pictures[:, 0],
        surroundings=pictures[:, 1],
        centres=centres / image_sides - 0.5,
        offsets=(centres - image_means) / chosen.xywh[:, 2:].max(1, keepdims=True),
        sides=chosen.xywh[:, 2:] / image_sides.max(1, keepdims=True),
        pixels=chosen.xywh[:, 2:].max(1),
    )


def _centres(boxes: Objects) -> np.ndarray:
    return boxes.xywh[:, :2] + boxes.xywh[:, 2:] / 2


def _originals(files: np.ndarray) -> np.ndarray:
    """Roboflow names each augmented copy of cat.jpg `cat_jpg.rf.HASH.jpg`."""
    return texts([file.partition(".rf.")[0] for file in files.tolist()])


def _scenes(images: Images) -> np.ndarray:
    stretches = images.videos + " " + (images.frames // SCENE_FRAMES).astype(images.videos.dtype)
    names = np.where(images.videos == "", _originals(images.files), stretches)
    return np.unique(names, return_inverse=True)[1]


def _candidates(images: Images, boxes: Objects) -> np.ndarray:
    """Rows of `boxes`, the most wanted first. Classes take turns, rarest first, and each spreads over its images."""
    rows = np.flatnonzero(_without_copies(images, boxes))
    random = np.random.RandomState(0)  # whose stream NumPy never changes
    # Thinning the common classes first keeps the sorting quick.
    counts = np.bincount(boxes.labels[rows])
    rows = rows[random.random_sample(len(rows)) * counts[boxes.labels[rows]] < 40 * BOXES_PER_CLASS]
    rows = random.permutation(rows)

    labels = boxes.labels[rows]
    image_order = random.permutation(len(images.files))[boxes.images[rows]]
    turn_in_image = ranks(image_order * len(counts) + labels)
    by_spread = np.lexsort((image_order, turn_in_image))
    rows = rows[by_spread]
    labels = labels[by_spread]
    return rows[np.lexsort((labels, counts[labels], ranks(labels) // BOXES_PER_TURN))]


def _without_copies(images: Images, boxes: Objects) -> np.ndarray:
    """Which boxes are in the first copy of their picture.

    A copy that was flipped kept its labels, right or wrong, and nothing says which copy is the original. So pictures
    whose copies lie different ways round are left out, for each class that has enough others.
    """
    originals = _originals(images.files)
    if images.windows.any() or (originals == images.files).all():
        return np.ones(len(boxes.labels), bool)
    _, first_copies, pictures = np.unique(originals, return_index=True, return_inverse=True)
    is_first = first_copies[pictures[boxes.images]] == boxes.images

    # Which way an image's boxes lean, on each axis. The weights keep a left and a right class from cancelling out.
    from_middle = _centres(boxes) / images.sizes[boxes.images, ::-1] - 0.5
    leans = [np.bincount(boxes.images, axis * (boxes.labels + 1), len(pictures)) > 0 for axis in from_middle.T]
    differs = np.any([lean != lean[first_copies[pictures]] for lean in leans], axis=0)
    is_unflipped = is_first & ~np.isin(pictures[boxes.images], pictures[differs])
    has_enough = np.bincount(boxes.labels, is_unflipped) >= FEWEST_UNFLIPPED
    return np.where(has_enough[boxes.labels], is_unflipped, is_first)


def _affordable(images: Images, boxes: Objects, candidates: np.ndarray) -> np.ndarray:
    """The first candidates whose files can be decoded within the limits, as sorted rows."""
    rows = []
    counts = np.zeros(boxes.labels.max(initial=0) + 1, int)
    is_read: dict[str, bool] = {}
    spent = 0.0
    for row in candidates[: 20 * MAX_BOXES].tolist():
        image = boxes.images[row]
        file = images.files[image]
        if counts[boxes.labels[row]] == BOXES_PER_CLASS:
            continue
        if file not in is_read and len(is_read) < MAX_IMAGES:
            cost = FILE_COST + _decoding_cost(images, image, boxes)
            is_read[file] = spent + cost <= MAX_DECODING
            spent += cost * is_read[file]
        if is_read.get(file):
            rows.append(row)
            counts[boxes.labels[row]] += 1
    return np.sort(np.array(rows[:MAX_BOXES], np.int64))


def _reduction(boxes: Objects) -> int:
    """How many times an image can shrink, while most of these boxes keep more pixels than a crop has."""
    return max(int(np.quantile(boxes.xywh[:, 2:].max(1), 0.25) / (2 * SIDE)), 1)


def _decoding_cost(images: Images, image: int, boxes: Objects) -> float:
    """In pixels of a PNG. A JPEG takes half of that for each byte, and for each pixel that it is decoded to."""
    file = images.files[image]
    if images.windows[image].any():
        return float(images.windows[images.files == file, 2:].max(0).prod())
    pixels = float(images.sizes[image].prod())
    suffix = os.path.splitext(file)[1].lower()
    if suffix in (".jpg", ".jpeg"):
        return (os.path.getsize(file) + pixels / min(_reduction(boxes.of(image)), 4) ** 2) / 2
    return pixels if suffix in (".png", ".bmp", ".tif", ".tiff") else 3 * pixels  # newer codecs are slower


def _cut_out(images: Images, boxes: Objects) -> np.ndarray:
    """[boxes, growths, SIDE, SIDE, 3]. Each file is decoded once, however many tiles it has."""
    crops = np.zeros((len(boxes.labels), len(GROWTHS), SIDE, SIDE, 3), np.uint8)
    files = images.files[boxes.images]
    centres = _centres(boxes) + images.windows[boxes.images, :2]
    for file in np.unique(files):
        rows = np.flatnonzero(files == file)
        image = boxes.images[rows[0]]
        reduction = _reduction(boxes.take(rows))
        is_tile = images.windows[image].any()
        longer_side = int(images.sizes[image].max())
        picture = Image.fromarray(images.read_file(image, 0 if is_tile else longer_side // reduction))
        scale = 1 if is_tile else max(picture.size) / longer_side
        remaining = max(int(reduction * scale), 1)
        picture = picture.reduce(remaining)
        scale /= remaining
        for row in rows:
            for kind, growth in enumerate(GROWTHS):
                crops[row, kind] = _crop(picture, centres[row] * scale, boxes.xywh[row, 2:] * scale * growth)
    return crops


def _crop(picture: Image.Image, centre: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Pillow takes a window in fractions of a pixel, so that rounding cannot make a symmetric object lopsided."""
    x0, y0 = np.clip(centre - sides / 2, 0, picture.size).tolist()
    x1, y1 = np.clip(centre + sides / 2, 0, picture.size).tolist()
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (x0, y0, x1, y1), reducing_gap=3))
