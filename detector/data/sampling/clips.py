"""Training clips. All the frames of one share an augmentation, so that only the video's own motion is left."""

import numpy as np

from detector.config.recipe import Augmentation
from detector.data.sampling.augment import Sample, Sampler
from detector.data.videos import sequences


class ClipSampler:
    """A batch is whole clips, each `length` frames in a row. A clip's first frames train the short memories."""

    def __init__(self, stills: Sampler, length: int, still_epochs: int = 0) -> None:
        """The first `still_epochs` give the batches that a model with no memory gets."""
        self.stills, self.length, self.still_epochs = stills, length, still_epochs
        self.videos = sequences(stills.cache.images)
        self.places = np.zeros((stills.count, 2), np.int64)  # each image's video, and its place there
        for number, video in enumerate(self.videos):
            self.places[video, 0], self.places[video, 1] = number, np.arange(len(video))

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        stills, samples = self.stills, []
        if epoch < self.still_epochs:
            return stills.samples(epoch, indices, side, settings)
        alike = len(indices) if settings.rect and not settings.mosaic else 0
        size = stills.size(epoch, indices, side, alike)
        for index in indices[:: self.length]:
            plan = stills.plan(epoch, index, size, settings, alike)
            random = np.random.default_rng([stills.seed, epoch, 2, index])
            clips = np.array([self._clip(image, settings.frame_step, random) for image in plan.images])
            samples += [stills.draw(plan._replace(images=frame), size) for frame in clips.T]
        return samples

    def _clip(self, image: int, largest_step: int, random: np.random.Generator) -> np.ndarray:
        """Frames around one, mostly with a step of 1. A video that is too short stands still at its end."""
        number, place = self.places[image]
        video = self.videos[number]
        step = 1 if random.random() < 0.5 else int(random.integers(largest_step)) + 1
        step = max(min(step, (len(video) - 1) // (self.length - 1)), 1)
        last_start = max(len(video) - 1 - (self.length - 1) * step, 0)
        start = np.clip(place - step * random.integers(self.length), 0, last_start)
        return video[(start + step * np.arange(self.length)).clip(max=len(video) - 1)]
