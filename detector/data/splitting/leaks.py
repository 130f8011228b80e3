"""Scored images that a model has in effect trained on."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detector.config.data_source import Data
from detector.data.audit import audit_images
from detector.data.dataset import open_dataset, open_split, with_located_images
from detector.data.formats.readers import find_splits
from detector.data.records import Findings, Images, Problem, Split
from detector.data.splitting.groups import find_groups, spread
from detector.data.splitting.lineage import recall, seen
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime import install

log = logging.getLogger(__name__)

MAX_READ = 20_000  # training images that scoring decodes, only to look for copies


class NothingUnseenError(UserError):
    """The weights were trained on all that there is to score."""


class ScoredSplit(NamedTuple):
    split: Split
    classes: list[Category]
    left_out: int = 0  # images of a one-split folder that the weights have seen
    leak_share: float | None = None  # None where nothing is known of the training images


def leaking(scored: Images, training: Images | None = None, trained_on: Sequence[str] = ()) -> np.ndarray:
    """For each scored image, whether it or a near copy is in `training`, or was trained on by the weights."""
    count = len(scored.files)
    images = scored if training is None else scored.joined(training)
    was_trained_on = np.arange(len(images.files)) >= count
    recalled = recall(images, trained_on, among=~was_trained_on)
    was_trained_on |= recalled.exactly | recalled.roughly
    if not count or not was_trained_on.any():
        return np.zeros(count, bool)
    return spread(was_trained_on, find_groups(images).near_copies)[:count]


def leak_share(scored: Images, training: Images | None = None, trained_on: Sequence[str] = ()) -> float | None:
    """None where there is no leak to be seen, but too little is known to say that there is none."""
    leaks = leaking(scored, training, trained_on)
    knows_training = any(trained_on) or (training is not None and training.digests.any())
    is_known = leaks.any() or (knows_training and scored.digests.any())
    return float(leaks.mean()) if is_known else None


def describe_leak(share: float) -> str:
    """The sentence that stands beside a score."""
    if not share:
        return "No scored image has a near copy among the training images."
    return (
        f"{_percent(share)} of the scored images have a near copy among the training images, which flatters the scores."
    )


def leak_problems(split: Split, training: Images, leaks: np.ndarray) -> list[Problem]:
    """Nothing if the leaks are all the very same files, as reading the data has reported those."""
    findings = Findings(split.name)
    is_same_file = np.isin(split.images.digests, training.digests) & (split.images.digests != 0)
    if (leaks & ~is_same_file).any():
        findings.add(
            "near_copy",
            f"images with a near copy among the training images ({_percent(leaks.mean())}), which flatter the scores",
            split.images.files[leaks],
            advice="Keep each image in one split with its copies and frames, or give all the images as one split.",
        )
    return findings.problems


def open_for_scoring(
    data: Data, split: str | None = None, trained_on: str = "", labels_only: bool = False
) -> ScoredSplit:
    """The images that `val` scores. A split that the user made or named is kept whole."""
    scored, classes = open_split(data, split, labels_only)
    names = split_names(data)
    needs_unseen_part = len(names) == 1 and split is None and bool(trained_on)
    if not install.has("imagehash"):
        if needs_unseen_part:
            raise install.needs_scoring_extra(f"Telling which images of {data} the weights have not seen")
        log.info("The light install does not look for near copies of training images, which would flatter the scores.")
        return ScoredSplit(scored, classes)
    if needs_unseen_part:
        return _unseen_part(scored, classes, trained_on)
    training = read_images(data, "train", MAX_READ) if "train" in names and scored.name != "train" else None
    images = scored.images
    if labels_only and training is not None and training.digests.any():
        images = _decoded(with_located_images(scored, data))
    return ScoredSplit(scored, classes, leak_share=leak_share(images, training, [trained_on]))


def split_names(data: Data) -> list[str]:
    _, layout = find_splits(data)
    return list(layout.sources)


def read_images(data: Data, name: str, max_read: float = np.inf) -> Images | None:
    """A split's images, only to compare others with. Its faults are not this command's concern."""
    try:
        split = open_dataset(data, labels_only=True, choose=lambda _: [name]).splits[name]
    except UserError:
        log.debug(f"The {name} split cannot be read, so no image is compared with it.")
        return None
    if len(split) > max_read:
        log.info(
            f"The {name} split has over {max_read:,} images, so copies are sought only by their names and by what "
            "the weights remember. `detector check` compares them all."
        )
        return split.images
    return _decoded(with_located_images(split, data))


def _decoded(split: Split) -> Images:
    """Those that can be read, or all by their names alone if none can."""
    unsized = replace(split, images=replace(split.images, sizes=np.zeros_like(split.images.sizes)))
    with suppress(UserError):
        return audit_images(unsized, Findings(split.name), decode=True, viewer_frame=True).images
    return split.images


def _unseen_part(split: Split, classes: list[Category], trained_on: str) -> ScoredSplit:
    is_seen = seen(split.images, [trained_on])
    if not is_seen.any():
        return ScoredSplit(split, classes, leak_share=leak_share(split.images, None, [trained_on]))
    unseen = split.subset(~is_seen)
    if unseen.objects.crowd.all():
        raise NothingUnseenError(
            f"The weights were trained on {is_seen.sum():,} of the {len(split):,} images of {split.source}, or on near "
            "copies of them, which leaves no boxes to score. Give other images, or score these all the same with "
            f"--split {split.name}."
        )
    share = leak_share(unseen.images, split.images.take(is_seen), [trained_on])
    return ScoredSplit(unseen, classes, left_out=int(is_seen.sum()), leak_share=share)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "<0.1%"
