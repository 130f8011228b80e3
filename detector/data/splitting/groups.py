"""Which images stay on one side of a split. Likeness and names are reason enough, as a wrong guess costs little."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.data.records import Images, Split
from detector.data.splitting import file_names
from detector.data.splitting.appearance import greys_of
from detector.data.splitting.likeness import order_by_looks
from detector.data.splitting.pairs import Pairs, connect, group_sizes
from detector.data.splitting.relations import relate

LARGE_GROUP = 0.1  # of the images, or more
MIN_LARGE = 5  # images
DOMINANT = 0.8  # A video or a tiled picture with more of the images leaves too few for the other side.


class Parts(NamedTuple):
    """What a split moves as wholes. One entry for each image."""

    numbers: np.ndarray  # of its part, from 0 with no gaps
    draws: np.ndarray  # from 0 to 1, like a random number that the part's content seeds
    is_cut: np.ndarray  # whether its part is only a piece of a group
    kept_with: np.ndarray  # a numbering: if the weights have seen one image of a number, none is scored


class Part(NamedTuple):
    draw: float
    rows: list[int]
    labels: list[int]  # of its training boxes


@dataclass(frozen=True)
class Grouping:
    """Three numberings of the images, each with wider groups than the one before."""

    images: Images
    copies: np.ndarray  # the same pixels, or a confirmed copy
    sources: np.ndarray  # also tiles of one picture, Roboflow's copies of one file, and frames of a stated video
    groups: np.ndarray  # also what looks alike, has one background, or is named like frames

    @property
    def is_large(self) -> np.ndarray:
        return group_sizes(self.groups) >= max(LARGE_GROUP * len(self.groups), MIN_LARGE)

    def take(self, rows: np.ndarray) -> "Grouping":
        numberings = (self.copies, self.sources, self.groups)
        return Grouping(self.images.take(rows), *(np.unique(one[rows], return_inverse=True)[1] for one in numberings))

    def parts(self) -> Parts:
        """The groups. Where most images are in large ones, as from a few cameras, those are cut."""
        is_dominant = group_sizes(self.sources) > DOMINANT * len(self.sources)
        wholes = np.where(is_dominant, self.copies, len(self.copies) + self.sources)
        return self._cut(self.is_large & (self.is_large.mean() > 0.5), wholes)

    def ever_finer_parts(self) -> Iterator[Parts]:
        """The later ones are for where no whole group can be spared, as when each has a class of its own."""
        yield self.parts()
        yield self._cut(group_sizes(self.groups) > 1, self.sources)
        yield self._cut(group_sizes(self.groups) > 1, self.copies)

    def _cut(self, is_cut: np.ndarray, wholes: np.ndarray) -> Parts:
        """Cut some groups into runs of neighbours, of which every fifth has a low draw. No run divides `wholes`."""
        runs = np.zeros(len(is_cut), np.int64)
        for group in np.unique(self.groups[is_cut]):
            rows = self._in_order(np.flatnonzero(self.groups == group))
            _, firsts, numbers = np.unique(wholes[rows], return_index=True, return_inverse=True)
            run_count = 10 if len(rows) < 200 else 20
            runs[rows] = ((firsts[numbers] + 0.5) * run_count / len(rows)).astype(np.int64)
        numbers = np.unique(np.column_stack([self.groups, runs]), axis=0, return_inverse=True)[1].ravel()
        is_cut = group_sizes(numbers) < group_sizes(self.groups)
        draws = self._draws(numbers)
        draws = np.where(is_cut, (4 - runs % 5 + draws) / 5, draws)
        return Parts(numbers=numbers, draws=draws, is_cut=is_cut, kept_with=np.where(is_cut, wholes, -1 - numbers))

    def _draws(self, numbers: np.ndarray) -> np.ndarray:
        """A part's draw is the digest of its image with the shortest name, as copies get longer ones."""
        files = self.images.files
        order = np.argsort([len(os.path.basename(file)) for file in files.tolist()], kind="stable")
        founders = order[np.unique(numbers[order], return_index=True)[1]]
        keys = self.images.digests[founders]
        for part, name in enumerate(file_names.exported_originals(files[founders]).tolist()):
            if name:  # it outlasts the file's bytes, which change with each export
                keys[part] = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return keys[numbers] / 2.0**64

    def _in_order(self, rows: np.ndarray) -> np.ndarray:
        """By frame or by name, unless the names are random."""
        images = self.images.take(rows)
        if (images.videos != "").all():
            return rows[np.lexsort((images.frames, np.unique(images.videos, return_inverse=True)[1]))]
        order = file_names.in_order(images.files)
        return rows[order_by_looks(greys_of(images.appearances)) if order is None else order]


def find_groups(images: Images) -> Grouping:
    """Images that were not read are grouped by their names alone."""
    count = len(images.files)
    related = relate(images)
    exports = Pairs.of_equals(file_names.exported_originals(images.files))
    sources = [related.copies, related.overlaps, exports, Pairs.of_equals(images.videos)]
    sources.append(_named_tiles(images, connect(count, related.backgrounds)))

    # Where the labels state the videos, no guess is needed.
    guesses = Pairs.joined(related.alike, related.backgrounds, Pairs.of_equals(file_names.videos(images.files)))
    guesses = guesses.take((images.videos[guesses.firsts] == "") | (images.videos[guesses.seconds] == ""))
    return Grouping(
        images=images,
        copies=connect(count, related.copies),
        sources=connect(count, *sources),
        groups=connect(count, *sources, guesses),
    )


def _named_tiles(images: Images, cameras: np.ndarray) -> Pairs:
    """A camera's files may be numbered by day and hour as tiles are by row and column, but they have one background."""
    tiles = Pairs.of_equals(file_names.tiled_pictures(images.files))
    pictures = connect(len(cameras), tiles)
    from_cameras = np.bincount(pictures, group_sizes(cameras) >= MIN_LARGE)[pictures] > group_sizes(pictures) / 2
    return tiles.take(~from_cameras[tiles.firsts])


def free_parts(split: Split, parts: Parts, is_barred: np.ndarray) -> tuple[list[Part], np.ndarray]:
    """The parts by their draws, less the barred images, and for each class the number of parts that have its boxes."""
    numbers = np.where(is_barred, len(split), parts.numbers)  # they count as one more part, which always trains
    labels = defaultdict(set)
    objects = split.objects.take(split.objects.usable)
    for number, label in zip(numbers[objects.images].tolist(), objects.labels.tolist(), strict=True):
        labels[number].add(label)
    rows = defaultdict(list)
    for row in np.flatnonzero(~is_barred).tolist():
        rows[numbers[row]].append(row)
    free = [Part(parts.draws[members[0]], members, list(labels[number])) for number, members in rows.items()]
    return sorted(free), np.bincount([label for known in labels.values() for label in known], minlength=1)


def describe_cut(parts: Parts) -> str:
    return (
        f"{parts.is_cut.sum():,} images seem to come from a few cameras or videos. Each of those is split into runs of "
        "neighbours and is also trained on, so the scores say little about other scenes."
    )
