"""Which images must stay on one side of a split: an image with its altered copies and its neighbouring frames."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.data.records import Images, Split
from detector.data.splitting.appearance import greys_of, hashes_of
from detector.data.splitting.file_names import FileNames, read_names
from detector.data.splitting.frames import link_frames, look_like_frames, order_by_looks
from detector.data.splitting.near_copies import Links, link_near_copies

DOMINANT_SHARE = 0.8  # A group with more of the images leaves too little for the other side, so it is cut into runs.
MIN_CUT = 10  # images. A smaller group is more likely one image's copies than a camera's output.
RUNS_PER_DOUBLING = 5
_FIRST_RUNS = 40  # images in the first five runs

_CACHE: dict[bytes, tuple[Links, Links]] = {}  # A run, and still more a study, groups the same images many times.


class Parts(NamedTuple):
    """What a split moves as wholes. One entry for each image."""

    numbers: np.ndarray  # of its part, from 0 with no gaps
    draws: np.ndarray  # its part's lot, from 0 to 1, which does not depend on the other parts
    is_cut: np.ndarray  # whether its part is only a piece of a group


@dataclass(frozen=True)
class Grouping:
    """Three ever wider relations. Each gives every image a number that it shares with those it is related to."""

    images: Images
    names: FileNames
    originals: np.ndarray  # the same bytes, or Roboflow's copies of one file
    near_copies: np.ndarray  # also altered copies, frames of a stated video, and alike frames with adjacent numbers
    groups: np.ndarray  # also what may be one video, which is reason enough to keep it whole, but not to call it a leak

    @property
    def is_dominant(self) -> np.ndarray:
        """Whether each image is in a group that holds nearly all, as a fixed camera's pictures or one video do."""
        sizes = np.bincount(self.groups)[self.groups]
        return (sizes > DOMINANT_SHARE * len(sizes)) & (sizes >= min(MIN_CUT, len(sizes))) & (sizes > 1)

    def parts(self, cut_all: bool = False) -> Parts:
        """The groups, with a dominant one cut into runs of neighbours, or with every large one."""
        is_cut = self.is_dominant
        if cut_all:
            is_cut |= np.bincount(self.groups)[self.groups] >= MIN_CUT
        labels = np.column_stack([self.groups, np.zeros_like(self.groups)])
        draws = self._draws(self.groups)
        for group in np.unique(self.groups[is_cut]):
            rows = np.flatnonzero(self.groups == group)
            labels[rows, 1], draws[rows] = self._cut(rows)
        numbers = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        return Parts(numbers=numbers, draws=draws, is_cut=is_cut)

    def _draws(self, labels: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A part's lot comes from the image that was most likely there first: copies and later frames get longer or
        later names. Roboflow's name for an image outlasts its bytes, which change with each export."""
        rows = np.arange(len(self.groups))[rows]
        order = np.argsort(self.names.lengths[rows], kind="stable")
        _, firsts, numbers = np.unique(labels[order], return_index=True, return_inverse=True)
        founders = rows[order[firsts]]
        keys = self.images.digests[founders]
        for number in np.flatnonzero(self.names.is_export[founders]):
            name = self.names.originals[founders[number]]
            keys[number] = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        draws = np.empty(len(rows))
        draws[order] = keys[numbers] / 2.0**64
        return draws

    def _cut(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pieces of one group, and their lots: its videos if it is several, and otherwise runs."""
        videos = np.where(self.images.videos[rows] != "", self.images.videos[rows], self.names.videos[rows])
        everything = np.arange(len(rows))
        links = Links.joined(*(Links.between_equals(keys, everything) for keys in (videos, self.originals[rows])))
        pieces = links.groups(len(rows))
        if (videos != "").all() and pieces.max() > 0:
            return pieces, self._draws(pieces, rows)

        order = self._in_order(rows)
        _, firsts, numbers = np.unique(self.originals[rows[order]], return_index=True, return_inverse=True)
        places = np.empty(len(rows), np.int64)
        places[order] = firsts.argsort().argsort()[numbers]
        # Runs grow longer with their place, so a long recording has few seams, and frames added at its end move none.
        doublings = np.log2(1 + (places + 0.5) / min(_FIRST_RUNS, len(firsts)))
        runs = (RUNS_PER_DOUBLING * doublings).astype(np.int64)
        return runs, 1 - (runs % RUNS_PER_DOUBLING + 0.5) / RUNS_PER_DOUBLING

    def _in_order(self, rows: np.ndarray) -> np.ndarray:
        """By frame or by name, unless the names are random."""
        names = self.names
        stems = np.where(names.series[rows] != "", names.series[rows], names.originals[rows])
        stems = np.where(self.images.videos[rows] != "", self.images.videos[rows], stems)
        series = np.unique(stems, return_inverse=True)[1]
        order = np.lexsort((names.numbers[rows], self.images.frames[rows], series))
        if series.max() < len(rows) / 2:
            return order
        greys = greys_of(self.images.appearances)[rows]
        ordered = greys[order, ::2, ::2].astype(np.int16)
        near_change, far_change = (np.abs(ordered - np.roll(ordered, step, 0)).mean() for step in (1, len(rows) // 2))
        return order if near_change <= 0.8 * far_change else order_by_looks(greys)


def find_groups(images: Images) -> Grouping:
    """Images that were not read are grouped by their names alone."""
    count = len(images.files)
    names = read_names(images.files)
    was_read = images.digests != 0
    stems = np.unique(names.originals, return_inverse=True)[1]
    originals = Links.joined(
        Links.between_equals(images.digests, np.flatnonzero(was_read)),
        Links.between_equals(stems, np.flatnonzero(np.isin(stems, stems[names.is_export]))),
    )
    stated_videos = Links.between_equals(images.videos, np.flatnonzero(images.videos != ""))
    named_videos = Links.between_equals(names.videos, np.flatnonzero((names.videos != "") & (images.videos == "")))
    altered_copies, frames = _link_by_content(images, np.flatnonzero(was_read))
    near_copies = Links.joined(originals, stated_videos, altered_copies)
    near_copies = Links.joined(near_copies, _link_adjacent(images, names, near_copies.groups(count)))
    return Grouping(
        images=images,
        names=names,
        originals=originals.groups(count),
        near_copies=near_copies.groups(count),
        groups=Links.joined(near_copies, named_videos, frames).groups(count),
    )


def spread(marked: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each image shares its label with one that is marked."""
    return np.isin(labels, labels[marked])


def classes_by_part(split: Split, numbers: np.ndarray) -> list[np.ndarray]:
    """For each part, the classes that it has training boxes of."""
    objects = split.objects.take(split.objects.usable)
    class_count = objects.labels.max(initial=0) + 1
    parts, labels = np.divmod(np.unique(numbers[objects.images] * class_count + objects.labels), class_count)
    return np.split(labels, np.searchsorted(parts, np.arange(1, numbers.max() + 1)))


def describe_cut(parts: Parts) -> str:
    return (
        f"{parts.is_cut.sum():,} images look alike or are frames of a video, as from a fixed camera, and cannot all "
        "stay on one side. They are split into whole runs of neighbours, so the scores say little about other scenes."
    )


def _link_by_content(images: Images, rows: np.ndarray) -> tuple[Links, Links]:
    """Near copies, and frames. They are sought in the order of the digests, so that names and order change nothing."""
    rows = rows[np.unique(images.digests[rows], return_index=True)[1]]
    is_still = images.videos[rows] == ""
    identity = images.digests[rows].tobytes() + hashes_of(images.appearances)[rows].tobytes() + is_still.tobytes()
    key = hashlib.sha256(identity).digest()
    links = _CACHE.get(key)
    if links is None:
        appearances = images.appearances[rows]
        copies = link_near_copies(appearances)
        frames = link_frames(greys_of(appearances), copies) if is_still.any() else Links.joined()
        links = copies, frames.take(is_still[frames.firsts] | is_still[frames.seconds])
        if len(_CACHE) > 16:
            _CACHE.clear()
        _CACHE[key] = links
    return links[0].among(rows), links[1].among(rows)


def _link_adjacent(images: Images, names: FileNames, groups: np.ndarray) -> Links:
    """A numbering does not make a video, but it does say which two stills to look at more kindly."""
    rows = np.flatnonzero((names.series != "") & (images.videos == "") & (images.digests != 0))
    series = np.unique(names.series[rows], return_inverse=True)[1]
    order = np.lexsort((names.numbers[rows], series))
    ordered = rows[order]
    is_pair = (np.diff(series[order]) == 0) & (np.diff(groups[ordered]) != 0)
    pairs = Links(ordered[:-1][is_pair], ordered[1:][is_pair])
    return pairs.take(look_like_frames(greys_of(images.appearances), pairs))
