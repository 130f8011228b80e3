"""Decide from the labelled pictures whether a flip or a turn changes classes. Their names play no part.

Each sampled box is compared with the boxes of other scenes, once as it is and once transformed. Two findings count:

- Two classes *swap*: some cue tells them apart, gives the opposite answer after the transform, and no other cue still
  tells them apart. Left and right hands do, by their look, and so do teeth, by their position.
- A class is *one-way*: nearly every one of its boxes looks much less like the class after the transform, as a 7 does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.data.records import Split
from detector.data.symmetry.crops import Crops, sample_crops
from detector.data.symmetry.cues import UNIT, Transform, describe, look, transformed
from detector.errors import some
from detector.ops.categories import Category

# A box's distance to a class is that to the class's box at this quantile. The nearest may be a copy or the next frame.
NEAR = 0.2
BOXES_PER_SCENE = 3  # of one class, that count as separate evidence
SWAPPED = 0.5  # of each class of a pair, the net fraction of boxes that must go from right to wrong
TOLERATED = 0.15  # the accuracy that a transform may cost the best cue for a pair
FALSE_ALARMS = 1e-3  # the chance of a swap by luck, over all pairs of classes
ONE_WAY = 0.85  # of a class's boxes, the fraction that must look less like it
# How much less: their squared distance grows by a factor and then a margin, in at least so many boxes. The plainer the
# change, the fewer boxes it takes.
FARTHER = (1.1, 0.1, 7), (3, 0.3, 3)
# Boxes that all sit a little to one side would make any object look one-way. So its crop may shift to fit, and a box
# so small that one pixel is more than that shift is no evidence.
SHIFTS = (0, 0), (-2, 0), (2, 0), (0, -2), (0, 2)
FEWEST_PIXELS = 8
SAME_PLACE = 0.15  # of the image's sides
SAME_VIEW = 0.3  # the squared distance between surroundings


@dataclass(frozen=True)
class Verdict:
    """What one transform does to the classes."""

    pairs: list[tuple[str, str]]  # that it turns into each other
    unpaired: list[str]  # that it changes, with no sure partner
    reason: str  # one line for the user, with no full stop

    @property
    def keeps_classes(self) -> bool:
        return not self.pairs and not self.unpaired


class SymmetryProbe:
    """Reads a sample of the training images when it is first asked, and answers for every transform from that."""

    def __init__(self, train: Split, classes: Sequence[Category]) -> None:
        self.train = train
        self.names = [category.name for category in classes]
        self._verdicts: dict[Transform, Verdict] = {}

    @cached_property
    def _sample(self) -> "_Sample":
        return _Sample(sample_crops(self.train))

    def verdict(self, transform: Transform = Transform.FLIP) -> Verdict:
        if transform not in self._verdicts:
            self._verdicts[transform] = self._judge(transform)
        return self._verdicts[transform]

    def _judge(self, transform: Transform) -> Verdict:
        sample = self._sample
        if not len(sample.classes):
            return Verdict([], [], f"too few images could be compared to tell what {transform.value} changes")
        crops = transformed(sample.crops, transform)
        after = sample.distances(crops)
        swaps = sample.swaps(after)
        changed = swaps.any(1) | sample.one_way(crops)
        partners = sample.partners(after)
        labels = np.arange(len(partners))
        is_paired = (partners[partners] == labels) & swaps[labels, partners]

        names = [self.names[label] for label in sample.classes]
        pairs = [(names[first], names[partners[first]]) for first in labels[is_paired & (labels < partners)]]
        unpaired = [names[label] for label in labels[changed & ~is_paired]]
        return Verdict(pairs, unpaired, _reason(transform, pairs, unpaired))


def _reason(transform: Transform, pairs: list[tuple[str, str]], unpaired: list[str]) -> str:
    if pairs:
        return f"{transform.value} turns classes into each other ({some([' / '.join(pair) for pair in pairs])})"
    if unpaired:
        return f"{transform.value} makes classes look unlike their training images ({some(unpaired)})"
    return f"the training images show no class that {transform.value} changes"


Distances = dict[str, np.ndarray]  # by cue, [boxes, classes]: squared, from each box to each class


class _Sample:
    """The boxes of the classes that are in several scenes. Classes are numbered by their place in `classes`."""

    def __init__(self, crops: Crops) -> None:
        groups = np.unique(np.column_stack([crops.labels, crops.scenes]), axis=0)
        self.classes = np.flatnonzero(np.bincount(groups[:, 0]) > 1)
        is_kept = np.isin(crops.labels, self.classes)
        self.crops = Crops(*(column[is_kept] for column in crops))
        self.labels = np.searchsorted(self.classes, self.crops.labels)
        self.members = [np.flatnonzero(self.labels == label) for label in range(len(self.classes))]
        self.same_scene = self.crops.scenes[:, None] == self.crops.scenes
        alike = (self.same_scene & (self.labels[:, None] == self.labels)).sum(1)
        self.weights = np.minimum(BOXES_PER_SCENE / alike, 1)
        self.evidence = self._by_class(np.ones((len(self.labels), 1)))  # [classes, 1]
        self.cues = describe(self.crops)
        self.before = self.distances(self.crops)

    def distances(self, crops: Crops) -> Distances:
        return {cue: self._to_classes(queries, self.cues[cue]) for cue, queries in describe(crops).items()}

    def _to_classes(self, queries: np.ndarray, known: np.ndarray) -> np.ndarray:
        distances = np.empty((len(queries), len(self.classes)))
        all_squared = _squared(queries, known)
        for label, members in enumerate(self.members):
            squared = all_squared[:, members]
            is_excluded = self.same_scene[members].T
            squared[is_excluded] = np.inf
            ranks = (NEAR * (~is_excluded).sum(1)).astype(int)
            distances[:, label] = np.sort(squared)[np.arange(len(queries)), ranks]
        return distances

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows of each class."""
        weighted = values * self.weights[:, None]
        return np.array([weighted[members].sum(0) for members in self.members]).reshape(-1, values.shape[1])

    def _own(self, distances: np.ndarray) -> np.ndarray:
        return np.take_along_axis(distances, self.labels[:, None], axis=1)

    def swaps(self, after: Distances) -> np.ndarray:
        """[classes, classes]: whether the transform makes the two be taken for each other."""
        pair_count = max(len(self.classes) * (len(self.classes) - 1) // 2, 1)
        reverses = np.zeros((len(self.classes),) * 2, bool)
        accuracies_before = []
        accuracies_after = []
        for cue, before in self.before.items():
            was_right = self._own(before) < before
            is_right = self._own(after[cue]) < after[cue]
            spoilt = self._by_class(was_right & ~is_right)
            mended = self._by_class(is_right & ~was_right)
            is_large = spoilt - mended >= SWAPPED * self.evidence
            suspects = is_large & is_large.T
            luck = _luck((spoilt + spoilt.T)[suspects], (mended + mended.T)[suspects])
            reverses[suspects] |= luck * pair_count < FALSE_ALARMS
            accuracies_before.append(self._pair_accuracy(was_right))
            accuracies_after.append(self._pair_accuracy(is_right))
        return reverses & (np.max(accuracies_after, 0) < np.max(accuracies_before, 0) - TOLERATED)

    def _pair_accuracy(self, is_right: np.ndarray) -> np.ndarray:
        recalls = self._by_class(is_right) / self.evidence
        return (recalls + recalls.T) / 2

    def one_way(self, crops: Crops) -> np.ndarray:
        """[classes]: whether its transformed `crops` look unlike it."""
        before = self._own(self.before["look"])
        after = np.min([self._own(self._to_classes(look(crops, shift), self.cues["look"])) for shift in SHIFTS], axis=0)
        novelty = self._novelty()
        is_large = crops.pixels[:, None] >= FEWEST_PIXELS
        is_one_way = np.zeros(len(self.classes), bool)
        for factor, margin, fewest in FARTHER:
            is_farther = is_large & (after > factor * before + margin)
            needed = np.maximum(ONE_WAY * self._by_class(novelty), fewest)
            is_one_way |= (self._by_class(is_farther * novelty) >= needed)[:, 0]
        return is_one_way

    def _novelty(self) -> np.ndarray:
        """[boxes, 1]: one over the number of times that each object was sampled. A parked car is in every frame."""
        repeats = np.ones(len(self.labels))
        for members in self.members:
            places, surroundings = (self.cues[cue][members] for cue in ("position", "surroundings"))
            is_repeat = (_squared(places, places) < SAME_PLACE**2) & (_squared(surroundings, surroundings) < SAME_VIEW)
            repeats[members] += (is_repeat & ~self.same_scene[np.ix_(members, members)]).sum(1)
        return 1 / repeats[:, None]

    def partners(self, after: Distances) -> np.ndarray:
        """The class that each is most like after the transform, by all the cues, each in units of its usual spread."""
        scaled = [self._by_class(after[cue]) / self.evidence for cue in after]
        spreads = [np.diag(self._by_class(self.before[cue]) / self.evidence)[:, None] for cue in after]
        return (np.array(scaled) / (np.array(spreads) + 1e-3)).sum(0).argmin(1)


def _squared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The squared distance from each row of one to each row of the other."""
    return ((first**2).sum(1, keepdims=True) + (second**2).sum(1) - 2 * first @ second.T) / UNIT**2


def _luck(wins: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """The sign test: the chance of so few losses from a fair coin."""
    from scipy.special import betainc  # SciPy is slow to import

    return betainc(wins, losses + 1, 0.5)
