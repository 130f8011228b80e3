"""Which images have one background. A camera that stands still gives the same, whatever moves in front of it."""

import numpy as np

from detector.data.records import LAYOUT_SIDE, Images
from detector.data.splitting.appearance import NOISE, SIDE, blurred, chunks, greys_of
from detector.data.splitting.hash_search import warped
from detector.data.splitting.likeness import CIRCLE, NEAR, similar_outlines
from detector.data.splitting.pairs import MANY, Pairs, connect, group_sizes

SAME = 0.25  # the most that two backgrounds may differ, as a fraction of their contrast
MAX_TWINS = 3  # images with one background or one box. More are a camera's output, and not copies of one image.
_GAINS = (0.7, 0.85, 1, 1.2, 1.4)  # by which the light may change
_SAMPLES = CIRCLE & (np.indices((SIDE, SIDE)) % 2 == 0).all(axis=0)  # the pixels that are compared


class Backgrounds:
    def __init__(self, images: Images) -> None:
        self._images = images
        count = len(images.files)
        self._contrasts = np.empty(count, np.float32)
        subdued = np.empty((count, SIDE, SIDE), np.float16)  # so that no unlabelled object decides what is near
        for rows in chunks(count):
            pixels = self._without_objects(rows)
            deviations = pixels - _median(pixels[:, _SAMPLES])[:, None, None]
            self._contrasts[rows] = _deviation(pixels[:, _SAMPLES])
            limits = 2 * self._contrasts[rows, None, None]
            subdued[rows] = np.nan_to_num(deviations).clip(-limits, limits)

        # A plain background agrees with any other, and so says nothing.
        textured = np.flatnonzero(self._contrasts >= 2 * NOISE)
        self.shared = Pairs.joined()
        for attempt in range(2 if count > MANY else 3):
            groups = connect(count, self.shared)[textured]
            proposed = similar_outlines(subdued[textured], groups, attempt, 2 * NEAR).among(textured)
            self.shared = Pairs.joined(self.shared, proposed.where(self.agree))

        sharing = group_sizes(connect(count, self.shared))
        # Among fixed cameras, even two images with one background are two shots.
        max_twins = 1 if (sharing > MAX_TWINS).sum() > count / 4 else MAX_TWINS
        self.is_own = (sharing <= max_twins) & (self._contrasts >= 2 * NOISE)  # whether it tells the image from others

    def agree(self, pairs: Pairs) -> np.ndarray:
        """Whether most pixels outside the boxes do."""
        firsts = warped(self._without_objects(pairs.firsts), pairs.warps)[:, _SAMPLES]
        seconds = self._without_objects(pairs.seconds)[:, _SAMPLES]
        errors = [_deviation(gain * firsts - seconds) for gain in _GAINS]
        return np.min(errors, axis=0) <= SAME * self._contrasts[pairs.seconds]

    def _without_objects(self, rows: np.ndarray | slice) -> np.ndarray:
        """The miniatures with NaN in and around their boxes, unless that would leave too little."""
        layouts = self._images.layouts[rows, :, :, None]
        positions = np.arange(SIDE) + 0.5
        corners = layouts * (SIDE / LAYOUT_SIDE)
        spans = (corners[:, :, :2] - 1.5 < positions) & (positions < corners[:, :, 2:] + 1.5)
        spans = (spans & layouts.any(axis=2, keepdims=True)).astype(np.float32)
        is_covered = spans[:, :, 1].swapaxes(1, 2) @ spans[:, :, 0] > 0
        is_covered[is_covered[:, CIRCLE].mean(axis=1) > 0.7] = False
        return np.where(is_covered, np.nan, blurred(greys_of(self._images.appearances[rows]), 1))


def _deviation(samples: np.ndarray) -> np.ndarray:
    return _median(np.abs(samples - _median(samples)[:, None]))


def _median(samples: np.ndarray) -> np.ndarray:
    """Of each row without its NaNs, or NaN where too little is left. NumPy's `nanmedian` is far slower."""
    ordered = np.sort(samples, axis=1)  # NaN comes last
    counts = np.isfinite(ordered).sum(axis=1)
    return np.where(counts > samples.shape[1] / 6, ordered[np.arange(len(ordered)), counts // 2], np.nan)
