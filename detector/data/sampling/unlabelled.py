"""Batches that hold unlabelled images too."""

from dataclasses import replace

from detector.config.recipe import Augmentation
from detector.data.records import Split
from detector.data.sampling.augment import Sample, Sampler
from detector.data.sampling.cache import ImageCache


class WithUnlabelled:
    """Follows a batch's samples with as many again of the unlabelled images, which are numbered after the others."""

    def __init__(self, labelled: Sampler, split: Split, cache: ImageCache) -> None:
        no_boxes = replace(split, images=cache.images, objects=split.objects.take(slice(0)))
        self.labelled, self.unlabelled = labelled, Sampler(no_boxes, cache, labelled.seed + 2**32)

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        samples = self.labelled.samples(epoch, indices, side, settings)
        size = samples[0].image.shape[:2]
        for index in indices:
            samples.append(self.unlabelled.draw(self.unlabelled.plan(epoch, index, size, settings), size))
            tiles = samples[-1].tiles
            tiles[tiles[:, 0] >= 0, 0] += self.labelled.count
        return samples
