"""Where in a batch each class is unknown: its objects may be there, unlabelled, so the labels say nothing of it.

A class is unknown in the images of a source that does not list it. One that a fine-tune keeps is unknown everywhere,
except in backgrounds.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from detector.data.records import Split
from detector.data.sampling.augment import Placements
from detector.loss.candidates import send
from detector.ops.anchors import Anchors


class UnknownClasses(NamedTuple):
    kept: Sequence[int]
    unlisted: np.ndarray | None  # [images, classes] of bool
    is_background: np.ndarray | None  # [images]: whether its source has no boxes at all; None with one source

    @classmethod
    def of(cls, kept: Sequence[int], split: Split | None) -> Self | None:
        """None where every class is labelled everywhere. `split` has the images that are sampled."""
        unlisted = None if split is None else split.images.unknown_classes
        is_background = None
        if split is not None and split.source_names:
            is_background = ~np.isin(split.images.sources, split.images.sources[split.objects.images])
        return cls(kept, unlisted, is_background) if kept or unlisted is not None else None

    def among(self, logits: Tensor, anchors: Anchors, placements: Placements | None) -> Tensor:
        """A mask of the [samples, anchors, classes] logits. An anchor belongs to the image that its point lies in."""
        samples, _, classes = logits.shape
        is_kept = np.isin(np.arange(classes), self.kept)
        if self.unlisted is None and self.is_background is None:
            return send(is_kept, logits.device).expand_as(logits)
        assert placements is not None
        placed = Placements(*(column[:samples] for column in placements))  # any unlabelled samples follow
        by_region = np.tile(is_kept, (samples, placed.images.shape[1] + 1, 1))
        by_image = by_region[:, :-1]  # the last region is the padding
        if self.is_background is not None:
            by_image[self.is_background[placed.images]] = False
        if self.unlisted is not None:
            by_image |= self.unlisted[placed.images]

        corners = send(_regions(placed), logits.device)[..., None]  # [samples, regions, 4, 1]
        is_inside = ((anchors.points >= corners[:, :, :2]) & (anchors.points < corners[:, :, 2:])).all(dim=2)
        regions = is_inside.byte().argmax(dim=1)  # the first that has the point
        return send(by_region, logits.device)[torch.arange(samples, device=logits.device)[:, None], regions]


def _regions(placements: Placements) -> np.ndarray:
    """[samples, 5, 4]: the xyxy of each image as the sample shows it, and last a region that has every point."""
    corners = np.sort(placements.extents.reshape(len(placements.extents), -1, 2, 2), axis=2)  # undoes any mirroring
    corners = np.where(placements.transposed[:, None, None, None], corners[..., ::-1], corners)
    everywhere = np.tile(np.array([0, 0, np.inf, np.inf], np.float32), (len(corners), 1, 1))
    return np.concatenate([corners.reshape(len(corners), -1, 4), everywhere], axis=1)
