"""Training clips. All the frames of one share an augmentation, so that only the video's own motion is left."""

import numpy as np

from detector.config.recipe import Augmentation
from detector.data.sampling.augment import Sample, Sampler
from detector.data.videos import sequences


class ClipSampler:
    """A batch is whole clips, each `length` frames in a row. A clip's first frames train the short memories."""

    def __init__(self, stills: Sampler, length: int, still_epochs: int = 0) -> None:
        """The first `still_epochs` give the batches that a model with no memory gets."""
        self.stills = stills
        self.length = length
        self.still_epochs = still_epochs
        self.videos = sequences(stills.cache.images)
        self.video_of = np.zeros(stills.count, np.int64)
        self.place_in_video = np.zeros(stills.count, np.int64)
        for number, video in enumerate(self.videos):
            self.video_of[video] = number
            self.place_in_video[video] = np.arange(len(video))

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        stills = self.stills
        if epoch < self.still_epochs:
            return stills.samples(epoch, indices, side, settings)
        size, group_size = stills.batch_shape(epoch, indices, side, settings)
        samples = []
        for index in indices[:: self.length]:
            plan = stills.plan(epoch, index, size, settings, group_size)
            random = np.random.default_rng([stills.seed, epoch, 2, index])
            clips = np.array([self._clip(image, settings.frame_step, random) for image in plan.images])
            samples += [stills.draw(plan._replace(images=frames), size) for frames in clips.T]
        return samples

    def _clip(self, image: int, largest_step: int, random: np.random.Generator) -> np.ndarray:
        """Frames around one, mostly with a step of 1. A video that is too short stands still at its end."""
        video = self.videos[self.video_of[image]]
        last_frame = len(video) - 1
        gaps = self.length - 1
        step = 1 if random.random() < 0.5 else int(random.integers(largest_step)) + 1
        step = max(min(step, last_frame // gaps), 1)
        last_start = max(last_frame - gaps * step, 0)
        start = np.clip(self.place_in_video[image] - step * random.integers(self.length), 0, last_start)
        frames = start + step * np.arange(self.length)
        return video[frames.clip(max=last_frame)]
